"""Time `push`, `pull` and `export` at the paper's sizes, and take the memory of reading arrays of gigabytes.

python -m benchmarks.sharing TOOLBENCH_DIR WORK_DIR
"""

import json
import os
import sys
from pathlib import Path

from toolgen_kit.benchmarks.prepare import KIT, compare, grow, measure, real_inputs

AGENT_ROWS, TOOLLLAMA_ROWS = 183_000, 300_000


def write_toolllama(toolbench: Path, out: Path) -> None:
    """The real records again and again, with a mark on the query of each copy."""
    wrapped = json.loads(next((toolbench / "toolllama_sft").iterdir()).read_bytes())
    rows = [json.dumps(row) for query in wrapped.values() for row in query["instances"]]
    with out.open("w") as stream:
        for number in range(TOOLLLAMA_ROWS):
            marked = rows[number % len(rows)].replace("\\nBegin!", f" ({number // len(rows)})\\nBegin!")
            stream.write(("," if number else "[") + marked)
        stream.write("]")


def alone(job: str, *arguments: str | Path) -> None:
    seconds, memory = measure(KIT, *arguments)
    print(f"| {job} | {seconds:.1f} s, {memory:.2f} GB | | |")


def main(toolbench: Path, work: Path) -> None:
    work.mkdir(parents=True)
    os.chdir(work)
    measure(KIT, "convert", "toolbench", *real_inputs(toolbench), "--out=data")
    for size in ("small", "large"):
        if size == "large":
            grow("retrieval")
            grow("agent", AGENT_ROWS)
        print(f"{size}: {sum(path.stat().st_size for path in Path('data').glob('*.jsonl')) / 1e9:.2f} GB")
        compare("push", ["push", "data", "me/set", "--dry-run=tree"], ["to_parquet", "data", "shards"])
        compare("pull", ["pull", "tree", "--out=back"], ["to_json", "shards", "lines"])
        compare("export", ["export", "data", "--for=toolgen", "--out=arrays"], ["to_array", "data", "plain"])
        alone("show --html", "show", "data", "--html=page.html")

    write_toolllama(toolbench, Path("toolllama.json"))
    for name in ("arrays/agent.json", "toolllama.json"):
        print(f"{name}: {Path(name).stat().st_size / 1e9:.2f} GB")
    alone("validate an array", "validate", "arrays/agent.json", "--tokens=data/tokens.txt")
    alone(
        "convert an array",
        "convert",
        "toolbench",
        *real_inputs(toolbench)[:3],
        "--answers=toolllama.json",
        "--out=back",
    )


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
