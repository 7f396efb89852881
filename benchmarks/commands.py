"""Time the commands that start from your own tools, from the CLI and from Python, on a small and a large input.

python -m benchmarks.commands WILD_DIR WORK_DIR [JOB]...

`export` needs LLAMA_CPP_DIR. The writer is a local server that answers at once, so `synth` shows the kit's own time.
"""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

import toolgen_kit as kit
from toolgen_kit.benchmarks.instant_writer import instant_writer
from toolgen_kit.benchmarks.timing import KIT, Cost, measure, row

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
JOBS = {
    "convert catalog": (
        "convert catalog --tools {tools} --out data",
        "convert_catalog(tools='{tools}', out='data')",
    ),
    "fit": (
        f"fit --data data --out fitted --model {MODEL}",
        f"fit_retriever('data', 'fitted', model='{MODEL}')",
    ),
    "update": (
        "update --model fitted --data more --out updated",
        "update_model('fitted', 'more', 'updated')",
    ),
    "export --for gguf": (
        "export fitted --for gguf --out gguf",
        "export_gguf('fitted', 'gguf')",
    ),
    "synth queries": (
        "synth queries data --writer {writer}",
        "synth_queries('data', '{writer}')",
    ),
    "synth trajectories": (
        "synth trajectories data --writer {writer}",
        "synth_trajectories('data', '{writer}')",
    ),
    "synth calls": (
        "synth calls written --tools {tools} --writer {writer}",
        "synth_calls('written', '{writer}', tools='{tools}')",
    ),
    "convert functioncall": (
        "convert functioncall {chats} --tools {functions} --out calls",
        "convert_functioncall('{chats}', tools='{functions}', out='calls')",
    ),
    "run --rehearse": (
        "run recipes/smollm2-135m-cpu --rehearse",
        "rehearse_pipeline('recipes/smollm2-135m-cpu')",
    ),
}
"""Each job as a command and as a call. They run in this order, because later ones read the output of earlier ones."""


def time_job(job: str, size: str, inputs: dict[str, object]) -> list[Cost]:
    command, call = (text.format_map(inputs) for text in JOBS[job])
    ways = {"cli": [KIT, *command.split()], "python": [sys.executable, "-c", f"import toolgen_kit as kit; kit.{call}"]}
    costs = []
    for way, arguments in ways.items():
        if not (workspace := Path(size, way)).exists():
            kit.new_workspace(workspace)
            (added := workspace / "added.json").write_text(json.dumps({"brew": "Make a cup of coffee."}))
            kit.convert_catalog(tools=[str(inputs["tools"]), added], out=workspace / "more")
        with chdir(workspace):
            costs.append(measure(*arguments))
    return costs


def main(wild: Path, work: Path, jobs: Sequence[str]) -> None:
    work.mkdir(parents=True, exist_ok=True)
    os.chdir(work)
    tools, seal = EXAMPLES / "catalog-sample/tools.json", wild / "seal-tools"
    sizes = {
        "small": {"tools": tools, "chats": EXAMPLES / "functioncall-sample", "functions": tools},
        "large": {
            "tools": wild / "mcp/livemcpbench.json",
            "chats": seal / "dev.jsonl",
            "functions": seal / "tool.jsonl",
        },
    }
    row("job", "small", "from Python", "large", "from Python")
    with instant_writer() as writer:
        for job in jobs or JOBS:
            row(
                job,
                *(cost for size, files in sizes.items() for cost in time_job(job, size, {"writer": writer, **files})),
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:])
