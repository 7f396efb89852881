# Save the retrieval stage as a standalone retriever, without its checkpoints.
# Needs: 2_retrieval.yaml.
# Run:   toolgen-kit run recipes/pythia-70m-cpu-retriever

model_name_or_path: saves/pythia-70m-cpu-retriever/retrieval
template: empty

export_dir: saves/pythia-70m-cpu-retriever/retriever-merged
export_device: cpu
infer_dtype: float32
