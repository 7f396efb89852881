"""LLaMA-Factory's trainer with its collator, attention and loss replaced."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from llamafactory.train.sft import workflow
from llamafactory.train.sft.trainer import CustomSeq2SeqTrainer

from toolgen_kit.pinned.onednn import use_onednn
from toolgen_kit.training.patch.attention import use_tree_attention
from toolgen_kit.training.patch.batch import Example, collate
from toolgen_kit.training.patch.fusing import compile_layers
from toolgen_kit.training.patch.limits import keeps_its_batches, unsupported_reason
from toolgen_kit.training.patch.passes import Passes
from toolgen_kit.training.patch.tree import build_tree, tree_loss
from toolgen_kit.training.recipe import Recipe

_STEPS_WORTH_COMPILING = 100
_CPU_WORK_WORTH_COMPILING = 1e13
"""Tokens times parameters: about ten minutes on two cores. Compiling takes half a minute, and saves a quarter."""


def install(recipe: Recipe) -> None:
    """Have LLaMA-Factory's supervised training in this process use the patch."""
    workflow.CustomSeq2SeqTrainer = partial(_trainer, recipe)


def _trainer(recipe: Recipe, **arguments: Any) -> Any:
    if reason := unsupported_reason(arguments["model"].config, recipe):
        if arguments["args"].process_index == 0:
            print(f"The speed patch is off, because {reason}. Training with stock LLaMA-Factory.", file=sys.stderr)
        return CustomSeq2SeqTrainer(**arguments)
    return TreeTrainer(recipe, **arguments | {"data_collator": collate, "compute_loss_func": tree_loss})


class TreeTrainer(CustomSeq2SeqTrainer):  # type: ignore[misc]
    def __init__(self, recipe: Recipe, **arguments: Any) -> None:
        super().__init__(**arguments)
        model, args = self.model, self.args
        dtype = torch.bfloat16 if args.bf16 else torch.float16 if args.fp16 else model.dtype
        self._layout = use_tree_attention(model, args.device, dtype)
        if args.device.type == "cpu":
            use_onednn(model)
        self._waiting: list[Example] = []
        self.passes = None
        if args.do_train and not (self.is_deepspeed_enabled or self.is_fsdp_enabled or keeps_its_batches(recipe)):
            if self._is_worth_compiling():
                compile_layers(model)
            self.passes = Passes(model, self._probe, args.world_size)

    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Any:
        """Collect an optimizer step's batches, and train on all of them when the last one arrives."""
        if self.passes is None:
            return super().training_step(model, inputs, num_items_in_batch)
        self._waiting += inputs["examples"]
        loss = torch.zeros((), device=self.args.device)
        if not self.accelerator.sync_gradients:
            return loss
        *earlier, last = self.passes.split(self._waiting)
        self._waiting = []
        with self.accelerator.no_sync(model):  # each process may need another number of passes
            for examples in earlier:
                loss += self._train_on(model, examples, num_items_in_batch)
        return loss + self._train_on(model, last, num_items_in_batch)

    def _train_on(self, model: Any, examples: Sequence[Example], num_items_in_batch: Any) -> Any:
        assert self.passes
        self.passes.prepare(examples)
        return super().training_step(model, {"examples": examples}, num_items_in_batch)

    def _prepare_inputs(self, inputs: dict[str, Any]) -> Any:
        return super()._prepare_inputs(build_tree(inputs["examples"], self._layout))

    def _probe(self, examples: Sequence[Example]) -> object:
        with self.accelerator.autocast():
            return self.compute_loss(self.model.train(), self._prepare_inputs({"examples": examples}), False, 1)

    def _is_worth_compiling(self) -> bool:
        if getattr(self.model, "is_quantized", False):
            return False
        rows, steps = self.get_total_train_batch_size(self.args), self.args.max_steps
        if steps < 1:
            steps = self.args.num_train_epochs * len(self.train_dataset) / rows
        if self.args.device.type == "cpu":
            tokens = steps * min(rows, len(self.train_dataset)) * len(self.train_dataset[0]["input_ids"])
            return bool(tokens * self.model.num_parameters(exclude_embeddings=True) >= _CPU_WORK_WORTH_COMPILING)
        return bool(self.args.device.type == "cuda" and steps >= _STEPS_WORTH_COMPILING)
