"""Time data preparation beside the usual way of doing it, each as a whole process, in one run.

python benchmarks/prepare.py TOOLBENCH_DIR WORK_DIR
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from toolgen_kit.records.folder import TOOLGEN_STAGES

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RECIPE = "recipes/smollm2-135m-cpu/2_retrieval.yaml"
RETRIEVAL_ROWS = 490_000
INPUTS = {"toolenv": "tools", "instruction": "queries", "test_instruction": "queries"}
INPUTS |= {"answer": "answers", "reruns": "answers"}
KIT = str(Path(sys.executable).with_name("toolgen-kit"))
BASELINE = [sys.executable, str(Path(__file__).resolve().with_name("baselines.py"))]


def measure(*command: str | Path) -> tuple[float, float]:
    """Seconds, and the peak memory in GB of its largest process."""
    with Path("log.txt").open("a") as log:
        start, process = time.perf_counter(), subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed; see log.txt")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def compare(job: str, kit: list[str | Path], baseline: list[str | Path]) -> None:
    (ours, our_memory), (theirs, their_memory) = measure(KIT, *kit), measure(*BASELINE, *baseline)
    print(
        f"| {job} | {ours:.1f} s, {our_memory:.2f} GB | {theirs:.1f} s, {their_memory:.2f} GB | {theirs / ours:.1f}x |"
    )


def real_inputs(toolbench: Path) -> list[str]:
    return [f"--{option}={toolbench / name}" for name, option in INPUTS.items()]


def grow(stage: str, rows: int = RETRIEVAL_ROWS) -> None:
    """Repeat the real records up to the paper's number, with a mark on each copy so that it is new text."""
    path = Path(f"data/{stage}.jsonl")
    lines = path.read_bytes().splitlines()
    with path.open("w") as stream:
        for number in range(rows):
            record = json.loads(lines[number % len(lines)])
            record["conversations"][0]["content"] += f" ({number // len(lines)})"
            print(json.dumps(record), file=stream)


def main(toolbench: Path, work: Path) -> None:
    work.mkdir(parents=True)  # in an old one, the kit would skip what is current
    os.chdir(work)
    measure(KIT, "new", ".")
    options = real_inputs(toolbench)
    compare("convert", ["convert", "toolbench", *options, "--out=data"], ["load", *(toolbench / n for n in INPUTS)])
    compare("validate", ["validate", "data"], ["validate", *(f"data/{stage}.jsonl" for stage in TOOLGEN_STAGES)])
    tokens = ["tokens", "init", f"--model={MODEL}", "--tokens=data/tokens.txt", "--out=saves/smollm2-135m-cpu/tokens"]
    compare("tokens init", [*tokens], ["tokens", MODEL, "data/tokens.txt", "plain"])

    grow("retrieval")
    compare("validate, large", ["validate", "data/retrieval.jsonl"], ["validate", "data/retrieval.jsonl"])
    measure(KIT, "export", "data", "--for=llamafactory")
    compare("pack, large", ["pack", RECIPE, "cutoff_len=1024"], ["tokenize", RECIPE, "1024"])


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
