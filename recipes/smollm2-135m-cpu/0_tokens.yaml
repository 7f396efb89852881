# Token init: HuggingFaceTB/SmolLM2-135M-Instruct with a token for each tool.
# Needs: data/tokens.txt, from `toolgen-kit convert`.
# Run:   toolgen-kit run recipes/smollm2-135m-cpu --until tokens
# This is the one step that is the kit's own and not LLaMA-Factory's.

model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_dir: data
tokens: tokens.txt
out: saves/smollm2-135m-cpu/tokens
untie: true  # LoRA trains the embeddings and the head apart, so the config must not call them tied
float32: true  # on a CPU, trained rows in float32 do not mix with a bf16 model
