# Token init: EleutherAI/pythia-70m with a token for each tool.
# Needs: data/tokens.txt, from `toolgen-kit convert`.
# Run:   toolgen-kit run recipes/pythia-70m-cpu-retriever --until tokens
# This is the one step that is the kit's own and not LLaMA-Factory's.

model_name_or_path: EleutherAI/pythia-70m
dataset_dir: data
tokens: tokens.txt
out: saves/pythia-70m-cpu-retriever/tokens
float32: true
