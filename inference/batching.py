"""Run the new tokens of several sequences through a transformers model in one pass, without padding.

The tokens are laid end to end, so the weights are read once for all of them. Only attention tells the sequences
apart: each attends to its own cache. transformers' attention interface makes that possible for the stock models.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache

from toolgen_kit.pinned.precision import fastest_dtype

FAMILIES = (
    "gemma3_text", "gpt_neox", "granite", "llama", "mistral", "mixtral", "olmo2", "phi3", "qwen2", "qwen3", "qwen3_moe",
    "smollm3",
)  # fmt: skip
"""The model types whose attention is known to be plain, or to have a sliding window and nothing else."""
_ATTENTION = "sdpa_over_spans"
# On a CPU, attention rounds in the same way whatever the length of a span only if the numbers of keys and of queries
# are multiples of these. Otherwise a bfloat16 model's greedy reply would depend on what was cached or guessed.
_KEY_BLOCK = 512
_QUERY_BLOCK = 4


class Cache:
    """The keys and values of one sequence. They are valid for `ids`; anything beyond is overwritten later."""

    def __init__(self) -> None:
        self.ids: list[int] = []
        self.stock = DynamicCache()
        """For a model that cannot be batched."""
        self._layers: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def copy(self) -> "Cache":
        other = Cache()
        other.ids = self.ids.copy()
        other._layers = {layer: (keys.clone(), values.clone()) for layer, (keys, values) in self._layers.items()}
        return other

    def write(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> list[torch.Tensor]:
        """Store the keys and values that follow `ids`, and return all of the layer's, up to the end of a block."""
        start, end = len(self.ids), len(self.ids) + keys.shape[2]
        size = _round_up(end, _KEY_BLOCK)
        all_keys, all_values = self._layers.get(layer) or (keys[:, :, :0], values[:, :, :0])
        if all_keys.shape[2] < size:
            room = (0, 0, 0, size - start)
            all_keys, all_values = (pad(old[:, :, :start], room) for old in (all_keys, all_values))
            self._layers[layer] = all_keys, all_values
        all_keys[:, :, start:end] = keys
        all_values[:, :, start:end] = values
        return [all_keys[:, :, :size], all_values[:, :, :size]]


@dataclass
class Span:
    """The ids that continue a cached sequence, and for how many of the last ones logits are wanted."""

    cache: Cache
    ids: list[int]
    wanted: int
    _masks: dict[object, torch.Tensor] = field(default_factory=dict)

    @property
    def positions(self) -> range:
        return range(len(self.cache.ids), len(self.cache.ids) + len(self.ids))

    def mask(self, queries: torch.Tensor, groups: int, window: int | None) -> torch.Tensor:
        """Return the causal mask for the grouped and padded queries. Layers with the same window share it."""
        if (key := (queries.device, window)) not in self._masks:
            positions = [*self.positions] * groups
            positions += positions[-1:] * (queries.shape[2] - len(positions))
            keys = torch.arange(_round_up(self.positions.stop, _KEY_BLOCK), device=queries.device)
            asking = torch.tensor(positions, device=queries.device)[:, None]
            hidden = (keys > asking) | (keys <= asking - window) if window else keys > asking
            self._masks[key] = queries.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return self._masks[key]


class Runner:
    """Computes logits for spans. If `can_batch` is false, it takes one span at a time."""

    def __init__(self, model: Any) -> None:
        self._model = model
        config = model.config
        # These kinds of rotary embedding change with the longest position in a pass, which would be another request's.
        rope = str(getattr(config, "rope_parameters", ""))
        self.can_batch = config.model_type in FAMILIES and "dynamic" not in rope and "longrope" not in rope
        if self.can_batch:
            model.set_attn_implementation(_ATTENTION)

    @torch.inference_mode()
    def logits(self, spans: Sequence[Span]) -> list[torch.Tensor]:
        """Return each span's wanted logits, and add its ids to its cache."""
        logits = self._batched(spans) if self.can_batch else self._alone(*spans)
        for span in spans:
            span.cache.ids += span.ids
        counts = [span.wanted for span in spans]
        return list(logits[: sum(counts)].float().cpu().split(counts))

    def _alone(self, span: Span) -> Any:
        span.cache.stock.crop(len(span.cache.ids))
        ids = torch.tensor([span.ids], device=self._model.device)
        output = self._model(
            input_ids=ids, past_key_values=span.cache.stock, use_cache=True, logits_to_keep=span.wanted
        )
        return output.logits[0, -span.wanted :]

    def _batched(self, spans: Sequence[Span]) -> Any:
        model = self._model
        ids = [id_ for span in spans for id_ in span.ids]
        positions = [position for span in spans for position in span.positions]
        ends = accumulate(len(span.ids) for span in spans)
        wanted = [at for span, end in zip(spans, ends, strict=True) for at in range(end - span.wanted, end)]
        if model.device.type == "cpu" and model.dtype == fastest_dtype() == torch.bfloat16:
            # A single row takes another kernel, which is no faster and rounds differently.
            ids, positions, wanted = (row * 2 if len(row) == 1 else row for row in (ids, positions, wanted))
        output = model(
            input_ids=torch.tensor([ids], device=model.device),
            position_ids=torch.tensor([positions], device=model.device),
            attention_mask=torch.empty(1, 1, 0, 0),  # transformers builds no mask of its own if it gets one with 4 axes
            use_cache=False,
            logits_to_keep=torch.tensor(wanted),
            spans=spans,
        )
        return output.logits[0]


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *arguments: Any, **options: Any
) -> Any:
    """Attend within each span. A caller without spans, such as retrieval, gets the stock attention."""
    if "spans" not in options:
        return _STOCK(module, query, key, value, *arguments, **options)
    _, heads, length, width = query.shape
    key_heads = key.shape[1]
    output = query.new_zeros(1, length, heads, width)
    start = 0
    for span in options["spans"]:
        own = slice(start, start + len(span.ids))
        keys, values = span.cache.write(module.layer_idx, key[:, :, own], value[:, :, own])
        # Heads that share their keys are treated as more queries of one head, so the cache need not be repeated.
        queries = query[:, :, own].reshape(1, key_heads, -1, width)
        count = queries.shape[2]
        queries = pad(queries, (0, 0, 0, -count % _QUERY_BLOCK))
        mask = span.mask(queries, heads // key_heads, options.get("sliding_window"))
        attended = scaled_dot_product_attention(queries, keys, values, mask, scale=options["scaling"])
        output[0, own] = attended[0, :, :count].reshape(heads, -1, width).transpose(0, 1)
        start = own.stop
    return output, None


def _round_up(number: int, step: int) -> int:
    return number + -number % step


_STOCK = AttentionInterface()["sdpa"]
AttentionInterface.register(_ATTENTION, _attend)
AttentionMaskInterface.register(_ATTENTION, AttentionMaskInterface()["sdpa"])
