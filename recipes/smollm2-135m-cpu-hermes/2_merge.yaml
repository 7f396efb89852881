# Merge the adapter into a standalone model, for any server.
# Needs: 1_functioncall.yaml.
# Run:   toolgen-kit run recipes/smollm2-135m-cpu-hermes
# This runs `llamafactory-cli export` on this file, fixes the model's configs, and checks any merged adapter.

model_name_or_path: saves/smollm2-135m-cpu-hermes/tokens
adapter_name_or_path: saves/smollm2-135m-cpu-hermes/functioncall
template: smollm2

export_dir: saves/smollm2-135m-cpu-hermes/merged
export_device: cpu
infer_dtype: float32
