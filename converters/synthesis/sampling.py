"""Sample replies to many prompts that start alike, from a model in this process.

The replies in progress are packed into one sequence, in which a mask lets each see the shared start and its own
tokens. So the start is computed and stored once, nothing is padded, and a finished reply makes room for the next.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from transformers import DynamicCache

from toolgen_kit.converters.synthesis.prompts import Answer
from toolgen_kit.models.language_model import LanguageModel, shared_length

_AT_ONCE = 32
_TOP_K = 40
_SHARED = -1


@dataclass
class _Reply:
    index: int
    unread: list[int]
    """The ids that the model has not read yet."""
    position: int
    random: torch.Generator
    ids: list[int] = field(default_factory=list)


def sample_replies(
    model: LanguageModel, prompts: Sequence[list[int]], seeds: Sequence[int], max_tokens: int, temperature: float
) -> Iterator[tuple[int, Answer]]:
    """Yield the index of each prompt with its answer, as it is finished."""
    shared = shared_length(prompts)
    waiting = deque[_Reply]()
    for index, (prompt, seed) in enumerate(zip(prompts, seeds, strict=True)):
        if len(prompt) + max_tokens > model.context:
            yield index, Answer(f"the prompt does not fit the context of {model.context:,} tokens", is_refused=True)
        else:
            waiting.append(_Reply(index, prompt[shared:], shared, torch.Generator().manual_seed(seed)))
    sequence = _PackedSequence(model)
    if waiting and shared:
        sequence.read([_Reply(_SHARED, prompts[0][:shared], 0, torch.Generator())])
    running: list[_Reply] = []
    while running or waiting:
        while waiting and len(running) < _AT_ONCE:
            running.append(waiting.popleft())
        logits, candidates = sequence.read(running).topk(_TOP_K)
        finished = []
        for reply, weights, ids in zip(running, (logits / temperature).softmax(-1), candidates, strict=True):
            token = int(ids[torch.multinomial(weights, 1, generator=reply.random)])
            is_complete = token in model.encoder.stop_ids
            if not is_complete:
                reply.ids.append(token)
                reply.unread = [token]
            if is_complete or len(reply.ids) == max_tokens:
                finished.append(reply.index)
                yield reply.index, Answer(model.encoder.decode(reply.ids), is_cut_off=not is_complete)
        if finished:
            running = [reply for reply in running if reply.index not in finished]
            sequence.forget(finished)


class _PackedSequence:
    """The keys and values of the tokens that the model has read, and the index of the reply that owns each."""

    def __init__(self, model: LanguageModel) -> None:
        self._weights, self._cache = model.weights, DynamicCache()
        self._owners = torch.empty(0, dtype=torch.long)

    @torch.inference_mode()
    def read(self, replies: Sequence[_Reply]) -> torch.Tensor:
        """Have the model read each reply's unread ids, and return the logits of each reply's next token."""
        ids, positions, owners, ends = list[int](), list[int](), list[int](), list[int]()
        for reply in replies:
            ids += reply.unread
            positions += range(reply.position, reply.position + len(reply.unread))
            owners += [reply.index] * len(reply.unread)
            ends.append(len(ids) - 1)
            reply.position += len(reply.unread)
        earlier, new = len(self._owners), torch.tensor(owners)
        self._owners = torch.cat([self._owners, new])
        is_visible = ((self._owners == new[:, None]) | (self._owners == _SHARED)).tril(earlier)
        device, dtype = self._weights.device, self._weights.dtype
        output = self._weights(
            input_ids=torch.tensor([ids], device=device),
            position_ids=torch.tensor([positions], device=device),
            attention_mask=torch.where(is_visible, 0, -torch.inf)[None, None].to(device, dtype),
            past_key_values=self._cache,
            use_cache=True,
            logits_to_keep=torch.tensor(ends),
        )
        logits: torch.Tensor = output.logits[0].float().cpu()
        return logits

    def forget(self, indices: list[int]) -> None:
        kept = torch.isin(self._owners, torch.tensor(indices), invert=True).nonzero()[:, 0]
        self._owners = self._owners[kept]
        for layer in self._cache.layers:
            places = kept.to(layer.keys.device)
            layer.keys, layer.values = layer.keys.index_select(2, places), layer.values.index_select(2, places)
