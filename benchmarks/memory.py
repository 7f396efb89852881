"""Measure the peak memory of each one-GPU recipe, and print it beside the estimate of `run --rehearse`.

python -m benchmarks.memory

Without a GPU, the trainer runs a scale model: every width, the vocabulary, the rank and the length are divided by the
same number. Each large tensor has two such sides, so its real size is the measured one times that number squared.
"""

import shutil
import tempfile
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from datasets import Dataset, DatasetDict
from peft import LoraConfig
from torch.profiler import ProfilerActivity
from transformers import AutoConfig, TrainerCallback

from toolgen_kit.benchmarks import stand_ins
from toolgen_kit.benchmarks.steps import Runner, run_steps
from toolgen_kit.benchmarks.timing import row
from toolgen_kit.models.encoded import IGNORE
from toolgen_kit.pinned.datasets_fix import mend_datasets
from toolgen_kit.training.launch import TrainingMethod
from toolgen_kit.training.patch import new_rows
from toolgen_kit.training.recipe import Recipe, listed
from toolgen_kit.training.rehearsal.costs import count_weights
from toolgen_kit.training.rehearsal.memory import tensor_memory

SCALE = 1 if torch.cuda.is_available() else 32
TOOLS = 47_044 // SCALE
"""As many as ToolBench has."""
_STEPS = 2
"""Adam's state exists only after the first."""


class Peak(NamedTuple):
    """Sizes in GiB."""

    measured: float
    estimated: float


def write_last_stage(pipeline: str) -> Recipe:
    """Write the model, and records as long as `cutoff_len` of which half is trained. Return the recipe for them."""
    name, stages = stand_ins.standalone_stages(pipeline)
    *earlier, recipe = stages.values()
    shutil.rmtree("model", ignore_errors=True)
    tools = [f"<<{number}>>" for number in range(TOOLS if earlier else 0)]
    stand_ins.write_stand_in(
        name, stand_ins.train_tokenizer([], 256), Path("model"), full_vocabulary=False, tools=tools
    )
    config = AutoConfig.from_pretrained("model")
    config.vocab_size = stand_ins.STAND_INS[name].config["vocab_size"]
    sides = "vocab_size", "hidden_size", "intermediate_size", "head_dim", "sliding_window"
    config.update({key: size // SCALE for key in sides if (size := getattr(config, key, None))})
    config.vocab_size += len(tools)
    stand_ins.write_random_weights(config, Path("model"))

    length = recipe["cutoff_len"] // SCALE
    ids = np.random.default_rng(0).integers(256, size=(16, length))
    columns = {"input_ids": ids, "labels": np.where(np.arange(length) < length // 2, IGNORE, ids)}
    columns["attention_mask"] = np.ones_like(ids)
    if recipe["neat_packing"]:
        columns["position_ids"] = np.indices(ids.shape)[1]
    mend_datasets()
    DatasetDict(train=Dataset.from_dict(columns)).save_to_disk("longest")
    recipe |= {"tokenized_path": "longest", "cutoff_len": length, "lora_rank": recipe["lora_rank"] // SCALE}
    return recipe | {"gradient_accumulation_steps": 2, "use_cpu": SCALE > 1}


def measure_peak(recipe: Recipe, method: TrainingMethod) -> Peak:
    """Train in this process, which the patch changes for good."""
    if patched := not method.stock:  # this is what the patch falls back to when memory is short; with more it is faster
        recipe = recipe | {"per_device_train_batch_size": 1, "disable_gradient_checkpointing": False}
    config, length = AutoConfig.from_pretrained("model"), recipe["cutoff_len"]
    adapter = LoraConfig(r=recipe["lora_rank"], target_modules="all-linear")
    matrices = listed(recipe.get("additional_target"))
    if method.new_rows_only:
        new_rows.install()
        adapter.trainable_token_indices = {key: list(range(TOOLS)) for key in matrices}
    else:
        adapter.modules_to_save = matrices
    estimated = tensor_memory(config, count_weights(config, adapter), recipe, length, length // 2, method.stock, gpus=1)
    if SCALE == 1:
        return Peak(run_steps(recipe, _STEPS, patched).gigabytes, estimated / 2**30)
    run_steps(recipe, _STEPS, patched, tensors := _CpuTensors())
    return Peak(*(size * SCALE**2 / 2**30 for size in (tensors.peak(), estimated)))


class _CpuTensors(TrainerCallback):  # type: ignore[misc]
    """Counts the weights, which are mapped from their file, and then everything that torch allocates or frees."""

    def on_train_begin(self, *_: Any, model: Any, **__: Any) -> None:
        self._weights = sum(weight.nbytes for weight in model.parameters())
        self._profile: Any = torch.profiler.profile(activities=[ProfilerActivity.CPU], profile_memory=True)
        self._profile.start()

    def peak(self) -> int:
        self._profile.stop()
        events = (event for event in self._profile.profiler.kineto_results.events() if event.name() == "[memory]")
        changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
        return int(self._weights + np.cumsum(changes).max())


def main() -> None:
    row(f"peak in GiB (estimate), at a scale of 1:{SCALE}", "stock", "`train`", "`train --new-rows-only`")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for pipeline in stand_ins.one_gpu_pipelines():
            recipe = write_last_stage(pipeline)
            if recipe.get("quantization_bit") and not find_spec("bitsandbytes"):
                row(pipeline, "needs bitsandbytes")
                continue
            methods = [TrainingMethod(stock=True), TrainingMethod()]
            methods += [TrainingMethod(new_rows_only=True)] if recipe.get("additional_target") else []
            cells = []
            for method in methods:
                with Runner(patched=not method.stock) as process:
                    peak = process.submit(measure_peak, recipe, method).result()
                cells.append(f"{peak.measured:.1f} ({peak.estimated:.1f})")
            row(pipeline, *cells)


if __name__ == "__main__":
    main()
