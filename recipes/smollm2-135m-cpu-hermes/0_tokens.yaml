# Token init: HuggingFaceTB/SmolLM2-135M-Instruct with a chat template that writes tools, which its own does not.
# The model's licence: Apache 2.0.
# Needs: data from `toolgen-kit convert functioncall`.
# Run:   toolgen-kit run recipes/smollm2-135m-cpu-hermes --until tokens
# The kit runs this step itself; it is not a LLaMA-Factory recipe.

model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_dir: data
tokens: tokens.txt  # function-calling data has no such list, so no tool token is added
out: saves/smollm2-135m-cpu-hermes/tokens
template: smollm2
chat_template: recipes/smollm2-135m-cpu-hermes/hermes.jinja
float32: true  # bfloat16 is slow on most CPUs
