# Merge the adapter of the agent stage into a standalone agent.
# Needs: 4_agent.yaml.
# Run:   toolgen-kit run recipes/qwen2.5-3b-lora --until merge_agent
# That is `llamafactory-cli export` of this file, then the corrections and the check in docs/training.md.

model_name_or_path: saves/qwen2.5-3b-lora/tokens
adapter_name_or_path: saves/qwen2.5-3b-lora/agent
template: qwen

export_dir: saves/qwen2.5-3b-lora/agent-merged
export_device: cpu
infer_dtype: bfloat16
