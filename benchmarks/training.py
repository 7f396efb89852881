"""Time an optimizer step on the same targets, with the kit and with stock LLaMA-Factory's fastest setup.

python -m benchmarks.training TOOLBENCH_DIR WORK_DIR MODEL TEMPLATE ROWS
python -m benchmarks.training --gpu    # see gpu.py

The model gets all the real tokens, and is fully fine-tuned. Stock trains on the published layout: a row for each step.
"""

import os
import sys
from math import ceil
from pathlib import Path

import numpy as np

from toolgen_kit import pack
from toolgen_kit.benchmarks.inputs import real_inputs
from toolgen_kit.benchmarks.samples import LENGTHS, PAPER_ROWS, write_sample
from toolgen_kit.benchmarks.steps import Runner, Steps
from toolgen_kit.benchmarks.timing import KIT, measure, row
from toolgen_kit.models.estimate import Estimator
from toolgen_kit.training.launch import KEEP_MEMORY
from toolgen_kit.training.recipe import Recipe

SHARE_OF_ROWS = {"memorization": 1, "retrieval": 1, "agent": 3 / 16}
STOCK: dict[str, Recipe] = {"agent": {"neat_packing": False, "per_device_train_batch_size": 1}}
"""On a CPU, packing speeds up the short stages and slows down the agent's."""


def time_step(recipe: Recipe, stage: str, layout: str) -> Steps:
    """An epoch over the sample is one optimizer step. The second is timed, as the first compiles and allocates."""
    recipe = recipe | {"dataset": f"{stage}.{layout}.jsonl", "tokenized_path": f"{stage}.{layout}"}
    recipe |= {"cutoff_len": LENGTHS[stage], "per_device_train_batch_size": 2048 // LENGTHS[stage]}
    if layout == "published":
        recipe |= STOCK.get(stage, {})
    pack(recipe)
    with Runner(patched=layout == "kit") as runner:
        return runner.run(recipe, 2)


def main(toolbench: Path, work: Path, model: str, template: str, size: int) -> None:
    work.mkdir(parents=True)
    os.chdir(work)
    os.environ.update(KEEP_MEMORY)
    measure(KIT, "convert", "toolbench", *real_inputs(toolbench), "--out=data")
    measure(KIT, "tokens", "init", f"--model={model}", "--tokens=data/tokens.txt", "--out=model", "--float32")
    recipe: Recipe = {"model_name_or_path": "model", "template": template, "default_system": ""}
    recipe |= {"do_train": True, "finetuning_type": "full", "neat_packing": True}
    recipe |= {"gradient_accumulation_steps": 1000, "disable_gradient_checkpointing": True}
    recipe |= {"use_cpu": True, "output_dir": "out", "report_to": "none"}

    totals, estimator = np.zeros(2), Estimator(Path("model"))
    row(model, "`train`", "stock", "speed-up")
    for stage, paper_rows in PAPER_ROWS.items():
        rows = write_sample(stage, ceil(SHARE_OF_ROWS[stage] * size), estimator, Path("data"), Path("data"))
        ours, stock = runs = [time_step(recipe, stage, layout) for layout in ("kit", "published")]
        totals += np.array([ours.seconds, stock.seconds]) * paper_rows / rows
        cells = (f"{each.seconds:.1f} s, {each.gigabytes:.1f} GiB, loss {each.loss:.4f}" for each in runs)
        row(f"{stage}, {rows} rows", *cells, f"{stock.seconds / ours.seconds:.1f}x")
    row("all, at the paper's sizes", "", "", f"{totals[1] / totals[0]:.1f}x")


if __name__ == "__main__":
    if sys.argv[1] == "--gpu":
        from toolgen_kit.benchmarks import gpu

        gpu.main(sys.argv[2:])
    else:
        toolbench, work, model, template, rows = sys.argv[1:]
        main(Path(toolbench).resolve(), Path(work).resolve(), model, template, int(rows))
