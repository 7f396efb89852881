"""Compare what LoRA learns with the whole embeddings and head, and with `--new-rows-only`. Running it again resumes.

python -m benchmarks.new_rows FEWSHOT_DIR TOOLBENCH_DIR WORK_DIR
"""

import json
import os
import sys
from contextlib import chdir
from pathlib import Path

import toolgen_kit as kit
from toolgen_kit.benchmarks.timing import row
from toolgen_kit.records.dialogue import read_records
from toolgen_kit.records.toolgen import looks_like_token, write_tokens

RECIPES, SAVES = "recipes/smollm2-135m-cpu", Path("saves/smollm2-135m-cpu")


def retriever(fewshot: Path, new_rows_only: bool) -> list[str]:
    """Train on five queries for each of MetaTool's tools. Score the tokens alone, and with the embedder and BM25."""
    queries, tests = fewshot / "train-5.csv", fewshot / "validation.csv"
    if not Path("data").exists():
        kit.convert_catalog(tools=fewshot / "tools.json", queries=queries, test_queries=tests, out="data")
    overrides = ["num_train_epochs=2", "per_device_train_batch_size=2", "save_strategy=no"]
    kit.run_pipeline(RECIPES, overrides=overrides, new_rows_only=new_rows_only)
    models = (kit.ToolModel(SAVES / "retriever-merged", tokens_only=alone) for alone in (True, False))
    scores = (kit.evaluate_retrieval(model, "data")["all"] for model in models)
    return [f"{100 * each['ndcg@1']:.1f} / {100 * each['ndcg@5']:.1f}" for each in scores]


def agent(toolbench: Path, new_rows_only: bool) -> str:
    """Train on ToolBench's trajectories, without the earlier stages. Return the loss on a quarter that is held out."""
    if not Path("data").exists():
        kit.convert_toolbench(tools=toolbench / "toolenv", answers=toolbench / "reruns/toolllama_G1_tool", out="data")
    texts = {turn.content for _, record in read_records(Path("data/agent.jsonl")) for turn in record.conversations}
    write_tokens(Path("data/used.txt"), sorted(filter(looks_like_token, texts)))
    kit.run_pipeline(RECIPES, overrides=["tokens=used.txt", "computed_rows=false", "embedder=null"], until="tokens")
    overrides = ["adapter_name_or_path=null", "lora_rank=16", "lora_alpha=32", "additional_target=embed_tokens,lm_head"]
    overrides += [
        "dataset=toolgen_agent",
        "interleave_probs=null",
        "mix_strategy=concat",
        "cutoff_len=1536",
        "max_samples=80",
    ]
    overrides += ["num_train_epochs=1", "val_size=0.25", "do_eval=true", "per_device_eval_batch_size=1"]
    kit.train(f"{RECIPES}/4_agent.yaml", overrides=[*overrides, "save_strategy=no"], new_rows_only=new_rows_only)
    return f"{json.loads((SAVES / 'agent/eval_results.json').read_bytes())['eval_loss']:.3f}"


def workspace(name: str) -> "chdir[str]":
    if not Path(name).exists():
        kit.new_workspace(name)
    return chdir(name)


def main(fewshot: Path, toolbench: Path, work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    os.chdir(work)
    for name, new_rows_only in (("new rows", True), ("whole matrices", False)):
        with workspace(f"{name}, retriever"):
            scores = retriever(fewshot, new_rows_only)
        with workspace(f"{name}, agent"):
            row(name, *scores, agent(toolbench, new_rows_only))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
