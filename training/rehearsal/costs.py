"""Estimate the disk space and the GPU memory of a real step, from its real config and its rehearsed output."""

import warnings
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from datasets import load_from_disk
from peft import PeftConfig, get_peft_model
from transformers import AutoModelForCausalLM

from toolgen_kit.models import loading
from toolgen_kit.models.encoded import IGNORE
from toolgen_kit.pinned.datasets_fix import mend_datasets
from toolgen_kit.storage.files import read_json
from toolgen_kit.training.launch import TIED_WARNING, TrainingMethod
from toolgen_kit.training.pack.report import REPORT, PackReport
from toolgen_kit.training.pipeline import PipelineStep
from toolgen_kit.training.recipe import Recipe
from toolgen_kit.training.rehearsal.memory import CUDA_ITSELF, Weights, tensor_memory
from toolgen_kit.training.rehearsal.report import StepCost

_ADAM_BYTES = 8


class _Longest(NamedTuple):
    tokens: int
    labels: int


def step_cost(step: PipelineStep, rehearsed: PipelineStep, real: Path, method: TrainingMethod, gpus: int) -> StepCost:
    config = _real_config(real, rehearsed)
    weights = count_weights(config, rehearsed.out if (rehearsed.out / "adapter_config.json").is_file() else None)
    if step.kind != "train":
        dtype = getattr(torch, step.recipe.get("infer_dtype", "auto"), config.dtype or torch.float32)
        return StepCost(step.name, weights.trained * dtype.itemsize)

    settings, pack = step.recipe, Path(rehearsed.required("tokenized_path"))
    report = read_json(pack / REPORT, PackReport)
    on_cpu = settings.get("use_cpu")
    steps = _optimizer_steps(settings, report.rows["train"], 1 if on_cpu else gpus)
    saved = 4 * weights.trained + _checkpoints(settings, steps) * (4 + _ADAM_BYTES) * weights.trained
    disk = saved + sum(path.stat().st_size for path in pack.rglob("*.arrow"))
    memory = CUDA_ITSELF + tensor_memory(config, weights, settings, *_longest_row(pack), method.stock, gpus)
    return StepCost(step.name, disk, report.records["train"], report.tokens, steps, None if on_cpu else memory)


def _real_config(real: Path, rehearsed: PipelineStep) -> Any:
    """Return the real model's config, with the vocabulary and the tying that the steps so far have given it."""
    config = loading.load_config(real)
    small = loading.load_config(rehearsed.base if rehearsed.kind == "train" else rehearsed.out)
    config.get_text_config().vocab_size = small.get_text_config().vocab_size
    config.tie_word_embeddings = small.tie_word_embeddings
    return config


def count_weights(config: Any, adapter: Path | PeftConfig | None) -> Weights:
    """Count a model's parameters without making them. With no adapter, all of them count as trained."""
    with torch.device("meta"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", TIED_WARNING)
        model: Any = AutoModelForCausalLM.from_config(config)
        total = model.num_parameters()
        vocabulary = {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
        if adapter is None:
            return Weights(trained=total)
        settings = adapter if isinstance(adapter, PeftConfig) else PeftConfig.from_pretrained(str(adapter))
        settings.base_model_name_or_path, settings.inference_mode = None, False
        trained, _ = get_peft_model(model, settings).get_nb_trainable_parameters()
    in_vocabulary = sum(matrix.numel() for matrix in vocabulary)
    return Weights(trained, frozen_layers=total - in_vocabulary, frozen_vocabulary=in_vocabulary)


def _optimizer_steps(settings: Recipe, rows: int, processes: int) -> int:
    if settings.get("max_steps", -1) > 0:
        return int(settings["max_steps"])
    batches = ceil(rows / processes / settings.get("per_device_train_batch_size", 8))
    in_an_epoch: int = ceil(batches / settings.get("gradient_accumulation_steps", 1))
    return ceil(float(settings.get("num_train_epochs", 3)) * in_an_epoch)


def _checkpoints(settings: Recipe, steps: int) -> int:
    """Return the most that exist at once. The trainer saves a new one before it deletes the oldest."""
    interval = settings.get("save_steps", 500)
    saved = {
        "no": 0,
        "epoch": ceil(settings.get("num_train_epochs", 3)),
    }.get(settings.get("save_strategy", "steps"), ceil(1 / interval if interval < 1 else steps / interval))
    return int(min(saved, (settings.get("save_total_limit") or saved) + 1))


def _longest_row(pack: Path) -> _Longest:
    """Return the most tokens, and the most labels, that any training row has."""
    mend_datasets()
    rows = load_from_disk(str(pack / "train")).data.table["labels"]
    labels = (np.count_nonzero(row.values.to_numpy() != IGNORE) for row in rows)
    return _Longest(max(map(len, rows)), int(max(labels)))
