"""Recompute activations only for a batch that would not fit otherwise."""

from collections.abc import Callable
from typing import Any

import psutil
import torch

from toolgen_kit.training.patch.batch import collate

_PROBES = 32, 96
_STATE_BYTES = 16
"""For each trained value: its gradient, DDP's copy of that, and Adam's two moments."""
_LOGIT_BYTES = 16
"""For each logit: itself, its log-probability, and the gradients of both."""
_SHARE = 0.6
"""Of the free memory. The rest is for the backward pass's own tensors, and for the gaps between allocations."""


class Checkpointing:
    """Measures what a forward pass keeps for each token, and from that tells what a batch will need."""

    def __init__(self, model: Any, forward: Callable[[dict[str, Any]], object], processes: int) -> None:
        self._layers = [module for module in model.modules() if getattr(module, "gradient_checkpointing", False)]
        self._vocabulary = model.config.vocab_size
        self._switch(False)
        short, long = (_kept_bytes(model, forward, length) for length in _PROBES)
        self._per_token = (long - short) / (_PROBES[1] - _PROBES[0])
        self._fixed = short - self._per_token * _PROBES[0]
        trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
        self.room = _SHARE * (_free_bytes(model.device, processes) - _STATE_BYTES * trained)

    def need(self, batch: dict[str, Any]) -> float:
        """At most: a shared token is counted for each of its records."""
        logits = len(batch["logits_to_keep"]) * self._vocabulary
        return float(self._fixed + self._per_token * len(batch["tree_spread"]) + _LOGIT_BYTES * logits)

    def choose(self, batch: dict[str, Any]) -> None:
        self._switch(self.need(batch) > self.room)

    def _switch(self, on: bool) -> None:
        for layer in self._layers:
            layer.gradient_checkpointing = on


def _kept_bytes(model: Any, forward: Callable[[dict[str, Any]], object], length: int) -> int:
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    kept = {}

    def note(tensor: torch.Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()  # held, so that no address comes twice

    batch = collate(
        [{"input_ids": [0] * length, "labels": [-100] * (length - 1) + [0], "attention_mask": [1] * length}]
    )
    devices = [model.device] * (model.device.type == "cuda")
    with torch.random.fork_rng(devices), torch.autograd.graph.saved_tensors_hooks(note, lambda nothing: nothing):
        forward(batch)
    return sum(storage.nbytes() for address, storage in kept.items() if address not in weights)


def _free_bytes(device: torch.device, processes: int) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return int(psutil.virtual_memory().available) // processes if device.type == "cpu" else 0
