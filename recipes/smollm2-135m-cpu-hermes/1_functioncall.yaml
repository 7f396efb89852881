# Function calling in Hermes tags, which llama.cpp and vLLM parse, with a model small enough for a CPU.
# Needs: 0_tokens.yaml, and data from `toolgen-kit convert functioncall`.
# Run:   toolgen-kit train recipes/smollm2-135m-cpu-hermes/1_functioncall.yaml
#        Or, slower: `toolgen-kit pack` and then `llamafactory-cli train`, with this file.
# Hardware: two CPU cores and 8 GB of memory. On one with bfloat16 instructions, bf16=true is faster.
# The hyperparameters are for the bundled sample: an optimizer step is one row. Real sets need cutoff_len=1024 or more.

model_name_or_path: saves/smollm2-135m-cpu-hermes/tokens
template: smollm2
tool_format: qwen  # the name that LLaMA-Factory has for Hermes tags

stage: sft
do_train: true
finetuning_type: lora
lora_rank: 32
lora_alpha: 64
lora_target: all

dataset_dir: data
dataset: toolgen_functioncall
tokenized_path: data/packs/smollm2-135m-cpu-hermes/functioncall
cutoff_len: 640
neat_packing: true
mask_history: true  # matters only when training on an export; a pack has its own labels

per_device_train_batch_size: 1
gradient_accumulation_steps: 1
learning_rate: 7.0e-4
num_train_epochs: 2
lr_scheduler_type: cosine
warmup_steps: 0.05
disable_gradient_checkpointing: true
use_cpu: true

output_dir: saves/smollm2-135m-cpu-hermes/functioncall
logging_steps: 5
save_steps: 50
save_total_limit: 1
report_to: none
