#!/usr/bin/env bash
# Convert both samples in a new workspace, and validate them with every LLaMA-Factory recipe. It needs no torch.
# Run: bash examples/validate_samples.sh DIR [validate's options]
set -euo pipefail
kit=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1" && cp -R "$kit/examples" "$kit/recipes" "$kit/dataset_info.json" "$1" && cd "$1" && shift

toolgen-kit convert toolbench --tools examples/sample/tools --queries examples/sample/queries.json \
  --answers examples/sample/answers --out data >/dev/null
toolgen-kit convert functioncall examples/functioncall-sample --held-out 0.15 --out calls >/dev/null

# The small model's tokenizer stands in for the large ones, some of which are gated.
small=model_name_or_path=HuggingFaceTB/SmolLM2-135M-Instruct
toolgen-kit validate data dataset_info.json recipes/{llama3-8b-full,qwen*-lora,llama3.2-3b-lora,gemma3-1b-lora,smollm2-135m-cpu,pythia-70m-cpu-retriever} \
  $small --test-queries examples/sample/held_out.json --strict "$@"
toolgen-kit validate calls recipes/{dolphin-*,*-functioncall,*-hermes} $small dataset_dir=calls \
  --test-queries calls/held-out.jsonl --strict "$@"
