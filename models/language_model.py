"""A loaded causal language model with its encoder, and its hidden states where it is about to name a tool."""

import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, DynamicCache

from toolgen_kit.models import loading
from toolgen_kit.models.encoder import Encoder
from toolgen_kit.models.memory import free_bytes
from toolgen_kit.models.metadata import ModelMetadata, read_metadata
from toolgen_kit.pinned.onednn import use_onednn
from toolgen_kit.pinned.precision import fastest_dtype
from toolgen_kit.records.model import Turn
from toolgen_kit.storage.arrays import Array
from toolgen_kit.storage.errors import UsageError
from toolgen_kit.storage.files import Progress, StrPath, no_progress

_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 1024, 8192


class LanguageModel:
    """A model in this process, on the GPUs if there are any. `metadata` takes the place of its `toolgen.json`."""

    def __init__(self, model: StrPath, template: str | None = None, metadata: ModelMetadata | None = None) -> None:
        self.folder: Path = loading.locate(model)
        metadata = metadata or read_metadata(self.folder)
        tokenizer = loading.load_tokenizer(self.folder)
        default_system = None
        enable_thinking, tool_format = (metadata.enable_thinking, metadata.tool_format) if metadata else (False, None)
        if metadata and template in (None, metadata.template):
            template, default_system = metadata.template, metadata.default_system
            tokenizer.chat_template = metadata.base_chat_template or tokenizer.chat_template
        self.chat_template = tokenizer.chat_template
        self.encoder = Encoder(
            tokenizer, template, default_system, enable_thinking=enable_thinking, tool_format=tool_format
        )
        self.lead_in = metadata.lead_in if metadata else ""
        devices = "auto" if torch.cuda.is_available() else None
        try:
            weights = AutoModelForCausalLM.from_pretrained(self.folder, device_map=devices, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise UsageError(f"{model} cannot be loaded: {error}") from None
        if self.encoder.highest_template_id() >= weights.get_input_embeddings().num_embeddings:
            raise UsageError(f"the template has tokens that {model} lacks; use the one that it was trained with")
        if weights._is_stateful:
            raise UsageError(f"{model} has recurrent layers; run it in another server, and use `serve --backend`")
        self.context: int = getattr(weights.config.get_text_config(), "max_position_embeddings", sys.maxsize)
        if not devices:
            _avoid_emulation(weights)
            use_onednn(weights)
        self.weights: Any = weights
        self._last_opening: tuple[list[int] | None, Any] = None, None
        self.clipped = 0
        """How many queries have been cut to fit the context."""

    def query_prompts(
        self, queries: Sequence[str], reply_length: int = 1, *, with_lead_in: bool = True
    ) -> list[list[int]]:
        """Return the ids that precede a tool's name for each query. A query that does not fit loses its end."""
        lead_in = self.encoder.reply_start(self.lead_in) if with_lead_in else []
        limit = self.context - len(lead_in) - reply_length
        prompts = self.encoder.prompts([[Turn("user", query.strip())] for query in queries])
        for at, query in enumerate(map(str.strip, queries)):
            self.clipped += len(prompts[at]) > limit
            while len(prompts[at]) > limit:
                if not query:
                    raise UsageError(f"the template alone is longer than the model's context of {self.context:,}")
                query = query[: len(query) * limit // len(prompts[at])]
                prompts[at] = self.encoder.prompt([Turn("user", query)])
        return [prompt + lead_in for prompt in prompts]

    @torch.inference_mode()
    def states(self, queries: Sequence[str], progress: Progress = no_progress) -> Array:
        """Return the hidden state from which the output head would name a tool, for each query."""
        prompts = self.query_prompts(queries)
        states = np.empty((len(prompts), self.weights.get_output_embeddings().in_features), np.float32)
        # The template's opening is the same for all queries, so it is computed once, and kept for the next call.
        shared = shared_length([*prompts, *self._sample_prompts] if len(prompts) == 1 else prompts)
        opening = self._opening(prompts[0][:shared] if shared else [])
        lengths = np.array([len(prompt) - shared for prompt in prompts])
        done = 0
        for batch in batches_by_length(lengths, self.weights.device):
            progress("reading", done, len(prompts))
            # Padding on the right needs no mask, because no token attends to a later one.
            padded = [prompts[at][shared:] + [0] * (lengths[batch[-1]] - lengths[at]) for at in batch]
            states[batch] = self._forward(padded, opening)[range(len(batch)), lengths[batch] - 1].float().cpu()
            done += len(batch)
        return states

    def head_rows(self, tokens: Sequence[str]) -> tuple[Array, Array]:
        """Return the output head's rows and biases for some tool tokens."""
        head, ids = self.weights.get_output_embeddings(), [self.encoder.token_id(token) for token in tokens]
        biases = np.zeros(len(ids), np.float32) if head.bias is None else head.bias.detach()[ids].float().cpu().numpy()
        return head.weight.detach()[ids].float().cpu().numpy(), biases

    @torch.inference_mode()
    def top_logits(self, states: Array) -> Array:
        """Return the highest logit that the model's present vocabulary gets in each state."""
        head = self.weights.get_output_embeddings()
        return np.asarray(head(torch.from_numpy(states).to(head.weight)).amax(-1).float().cpu())

    @cached_property
    def _sample_prompts(self) -> list[list[int]]:
        """Two prompts that have only the template's opening in common."""
        return self.query_prompts(["A", "0"])

    def _opening(self, ids: list[int]) -> Any:
        """Return the keys and values of these ids."""
        key, cache = self._last_opening
        if key != ids:
            cache = DynamicCache()
            if ids:
                self._forward([ids], cache)
            cache = ReadOnlyCache(cache)
            self._last_opening = ids, cache
        return cache

    def _forward(self, ids: list[list[int]], cache: Any) -> Any:
        batch = torch.tensor(ids, device=self.weights.device)
        return self.weights.base_model(input_ids=batch, past_key_values=cache, use_cache=True).last_hidden_state


def _avoid_emulation(weights: Any) -> None:
    """Convert a half precision that the CPU would only emulate to float32, if that leaves half of the memory free."""
    if weights.dtype != fastest_dtype() and 4 * weights.num_parameters() <= free_bytes(weights.device) / 2:
        weights.float()


class ReadOnlyCache(DynamicCache):  # type: ignore[misc]
    """The keys and values of a prefix, for batches that are not continued. It stores none of their own."""

    def __init__(self, prefix: DynamicCache) -> None:
        super().__init__()
        self.layers = prefix.layers

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if not self.layers:
            return keys, values
        prefix: Any = self.layers[layer]
        keys = torch.cat([prefix.keys.expand(len(keys), -1, -1, -1), keys], -2)
        return keys, torch.cat([prefix.values.expand(len(values), -1, -1, -1), values], -2)


def shared_length(prompts: Sequence[list[int]]) -> int:
    """Return how many ids all prompts start with, leaving each at least one of its own. A single prompt shares none."""
    if len(prompts) < 2:
        return 0
    pairs = zip(min(prompts)[:-1], max(prompts)[:-1], strict=False)  # the first and the last in order differ soonest
    return min(len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))), min(map(len, prompts)) - 1)


def batches_by_length(lengths: Array, device: torch.device) -> Iterator[list[int]]:
    """Group the prompts by length, shortest first."""
    limit = _CPU_BATCH_TOKENS if device.type == "cpu" else _GPU_BATCH_TOKENS
    batch: list[int] = []
    for at in np.argsort(lengths, kind="stable").tolist():
        if batch and (len(batch) + 1) * lengths[at] > limit:
            yield batch
            batch = []
        batch.append(at)
    if batch:
        yield batch
