"""Divide an optimizer step's examples into as few forward and backward passes as fit in memory."""

from collections.abc import Callable, Iterable, Sequence
from math import ceil
from typing import Any
from weakref import WeakSet

import numpy as np
import torch

from toolgen_kit.models.encoded import IGNORE
from toolgen_kit.models.memory import free_bytes
from toolgen_kit.training.patch.batch import Example, Ints
from toolgen_kit.training.patch.tree import in_tree_order

Forward = Callable[[Sequence[Example]], object]
_STATE_BYTES = 16
"""For each trained parameter: its gradient, DDP's copy of that, and Adam's two moments."""
_LOGIT_BYTES = 16
"""For each logit: itself, its log-probability, and the gradients of both."""
_USABLE_FRACTION = 0.6
"""The rest of the free memory is left for the backward pass's own tensors, and for fragmentation."""


class Passes:
    """Measures the activations that a forward pass saves, to predict the memory that any pass needs.

    The size of a pass is three counts: the nodes of its tree, the tokens of its examples, and its labels.
    """

    def __init__(self, model: Any, forward: Forward, processes: int) -> None:
        self._layers = [module for module in model.modules() if getattr(module, "gradient_checkpointing", False)]
        self._use_checkpointing(False)
        is_gpu = model.device.type == "cuda"
        self._most_nodes = 16_384 if is_gpu else 2048  # a larger pass is no faster
        # Compiled kernels are tuned for the first size that they see, so that must not be tiny.
        probes = _probes(1024 if is_gpu else 64)
        sizes = [[1, *_size(probe)[:2]] for probe in probes]
        self._fixed, *rates = np.linalg.solve(sizes, [_saved_bytes(model, forward, probe) for probe in probes])
        self._rates = np.array([*rates, _LOGIT_BYTES * model.config.vocab_size])
        trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
        self.budget = _USABLE_FRACTION * (free_bytes(model.device, processes) - _STATE_BYTES * trained)

    def bytes_needed(self, examples: Iterable[Example]) -> float:
        return float(self._fixed + self._rates @ _size(examples))

    def split(self, examples: Sequence[Example]) -> list[list[Example]]:
        """Return passes of about equal size. Examples with a common prefix stay together."""
        total = self._load(_size(examples))
        even_load = total / ceil(total)
        passes: list[list[Example]] = []
        size = np.zeros(3, np.int64)
        for example, shared in in_tree_order(examples):
            larger = size + _added_size(example, shared)
            if passes and self._load(size) < even_load and self._load(larger) <= 1:
                passes[-1].append(example)
                size = larger
            else:
                passes.append([example])
                size = _added_size(example, 0)
        return passes

    def prepare(self, examples: Sequence[Example]) -> None:
        """Turn gradient checkpointing on only for a pass that needs it: a single example that is too long."""
        self._use_checkpointing(self.bytes_needed(examples) > self.budget)

    def _load(self, size: Ints) -> float:
        """Return the fraction of a full pass that this size takes up."""
        return float(max(self._rates @ size / max(self.budget - self._fixed, 1), size[0] / self._most_nodes))

    def _use_checkpointing(self, on: bool) -> None:
        for layer in self._layers:
            layer.gradient_checkpointing = on


def _size(examples: Iterable[Example]) -> Ints:
    return np.asarray(sum(_added_size(example, shared) for example, shared in in_tree_order(examples)))


def _added_size(example: Example, shared: int) -> Ints:
    return np.array([len(example.ids) - shared, len(example.ids), np.count_nonzero(example.labels != IGNORE)])


def _probes(length: int) -> list[list[Example]]:
    """Return three passes with one label: a long example, a short one, and two that share all but one token."""

    def example(ids: list[int]) -> Example:
        return Example(np.array(ids), np.where(np.arange(len(ids)) == 0, 0, IGNORE))

    start = [0] * (length // 2)
    return [[example(start * 2)], [example(start)], [example([*start, 0]), example([*start, 1])]]


def _saved_bytes(model: Any, forward: Forward, examples: Sequence[Example]) -> int:
    """Return the size of the tensors that a forward pass saves for the backward pass, without keeping them."""
    counted = WeakSet(parameter.untyped_storage() for parameter in model.parameters())
    sizes = []

    def count(tensor: torch.Tensor) -> None:
        if (storage := tensor.untyped_storage()) not in counted:
            counted.add(storage)
            sizes.append(storage.nbytes())

    devices = [model.device] if model.device.type == "cuda" else []
    with torch.random.fork_rng(devices), torch.autograd.graph.saved_tensors_hooks(count, lambda nothing: nothing):
        forward(examples)
    return sum(sizes)
