"""Run a few optimizer steps of LLaMA-Factory's trainer, and measure them."""

import gc
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from multiprocessing import get_context
from statistics import median
from typing import Any

import torch
from transformers import TrainerCallback

from toolgen_kit.pinned.datasets_fix import mend_datasets
from toolgen_kit.training.recipe import Recipe


@dataclass
class Steps:
    """What a run measured. It has no times if it ran out of memory."""

    times: list[float] = field(default_factory=list)
    loss: float = 0
    gradient_norm: float = 0
    operations: float = 0
    """In the matrix products of one step, without those of attention."""
    gigabytes: float = 0
    """The peak of the GPU's tensors, or on a CPU of the whole process."""

    @property
    def seconds(self) -> float:
        """The median time of the steps after the first."""
        return median(end - start for start, end in pairwise(self.times)) if self.times else float("inf")


class _Done(Exception):
    """Ends a run before the trainer saves the model."""


class _Recorder(TrainerCallback):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        self.steps, self._count = Steps(), count

    def on_train_begin(self, *_: Any, model: Any, **__: Any) -> None:
        def per_token(module: Any) -> int:
            return sum(weight.numel() * (6 if weight.requires_grad else 4) for weight in module.parameters())

        plain = model.get_base_model() if hasattr(model, "peft_config") else model
        layers, head = per_token(plain.base_model.layers), plain.get_output_embeddings().weight
        logits = head.numel() * (6 if head.requires_grad else 4)

        def count(_: Any, __: Any, inputs: dict[str, Any]) -> None:
            if not self.steps.times:
                kept = inputs.get("logits_to_keep", inputs["input_ids"])
                self.steps.operations += layers * inputs["input_ids"].numel() + logits * kept.numel()

        model.register_forward_pre_hook(count, with_kwargs=True)

    def on_log(self, *_: Any, logs: dict[str, Any], **__: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        if not self.steps.times:
            self.steps.loss, self.steps.gradient_norm = float(logs["loss"]), float(logs["grad_norm"])
        self.steps.times.append(time.perf_counter())
        if len(self.steps.times) == self._count:
            raise _Done


class Runner(ProcessPoolExecutor):
    """A process for one setup, because the patch and Liger both change the libraries."""

    def __init__(self, *, patched: bool) -> None:
        os.environ.setdefault("LLAMAFACTORY_VERBOSITY", "ERROR")
        super().__init__(1, get_context("spawn"))
        self._patched = patched

    def run(self, recipe: Recipe, steps: int) -> Steps:
        measured = self.submit(run_steps, recipe, steps, self._patched).result()
        self.submit(_free_memory).result()
        return measured


def _free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def run_steps(recipe: Recipe, count: int, patched: bool, *callbacks: TrainerCallback) -> Steps:
    from llamafactory.train.tuner import run_exp

    from toolgen_kit.training.patch import trainer

    mend_datasets()
    if patched:
        trainer.install(recipe)
    if not recipe.get("use_cpu"):
        torch.cuda.reset_peak_memory_stats()
    left_over = torch.cuda.memory_allocated()
    recorder = _Recorder(count)
    settings = {"max_steps": 1000, "logging_steps": 1, "save_strategy": "no", "disable_tqdm": True}
    try:
        with suppress(_Done):
            run_exp(recipe | settings, [*callbacks, recorder])
    except torch.OutOfMemoryError:
        return Steps(gigabytes=float("inf"))
    if recipe.get("use_cpu"):
        recorder.steps.gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    else:
        recorder.steps.gigabytes = (torch.cuda.max_memory_allocated() - left_over) / 2**30
    return recorder.steps


def peak_operations() -> float:
    """Return the operations per second of a large matrix product in bfloat16."""
    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    times = []
    for _ in range(20):
        matrix @ matrix
        torch.cuda.synchronize()
        times.append(time.perf_counter())
    return 2 * 8192.0**3 / Steps(times).seconds
