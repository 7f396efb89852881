"""Attention and loss over a tree of tokens, as `batch.collate` lays it out."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from toolgen_kit.training.patch.batch import IGNORE

_NAME = "toolgen_tree"


def use_tree_attention(model: Any) -> None:
    """transformers builds no mask for an attention that it does not know, and does not save the name with the model."""
    AttentionInterface.register(_NAME, _attend)
    model.config._attn_implementation = _NAME


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    tree_spread: Tensor,
    tree_back: Tensor,
    tree_shapes: Sequence[tuple[int, int]],
    dropout: float = 0.0,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Attention alone looks across tokens, so only here is each record whole.

    It is plain causal attention, for which the fastest kernels exist, and costs the square of a record, not of a row.
    """
    heads, width = [part.shape[1] for part in (query, key, value)], query.shape[-1]
    joined = torch.cat([part[0].transpose(0, 1) for part in (query, key, value)], dim=1).flatten(1)
    # Unlike `index_select`, `embedding` sums a shared token's gradients in float32 on a GPU, and in a fixed order.
    groups = torch.split(embedding(tree_spread, joined), [records * length for records, length in tree_shapes])
    outputs = []
    for group, shape in zip(groups, tree_shapes, strict=True):
        parts = (part.transpose(1, 2) for part in torch.split(group.view(*shape, -1, width), heads, dim=2))
        outputs.append(sdpa_attention_forward(module, *parts, None, dropout, scaling)[0].flatten(0, 1))
    return torch.cat(outputs).index_select(0, tree_back)[None], None


def tree_loss(outputs: Any, labels: Tensor, num_items_in_batch: Tensor | int | None = None) -> Tensor:
    """The cross-entropy of each target at its position, over the number of targets in the optimizer step."""
    is_target = labels != IGNORE
    likelihoods = outputs.logits.log_softmax(-1, dtype=torch.float32).gather(-1, labels.clamp(min=0))
    total: Tensor = -likelihoods.where(is_target, 0).sum()
    return total / (is_target.sum() if num_items_in_batch is None else num_items_in_batch)
