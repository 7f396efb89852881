# Token init: Qwen/Qwen2.5-3B-Instruct with a token for each tool.
# Needs: data/tokens.txt, from `toolgen-kit convert`.
# Run:   toolgen-kit run recipes/qwen2.5-3b-lora --until tokens
# This is the one step that is the kit's own and not LLaMA-Factory's.

model_name_or_path: Qwen/Qwen2.5-3B-Instruct
dataset_dir: data
tokens: tokens.txt
out: saves/qwen2.5-3b-lora/tokens
untie: true  # LoRA trains the embeddings and the head apart, so the config must not call them tied
