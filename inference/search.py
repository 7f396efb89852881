"""Find a model's likeliest replies among given ones: a beam search over a prefix tree, for many prompts at once.

Replies of one token need no search, so for those it is a single forward pass.
"""

import copy
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from transformers import DynamicCache

Ids = tuple[int, ...]
_BATCH_TOKENS = 8192


class Reply(NamedTuple):
    log_probability: float
    ids: Ids


class Replies(Protocol):
    def following(self, start: Ids) -> Tensor | None:
        """The ids that may come next, or None for all."""

    def is_whole(self, ids: Ids) -> bool: ...


class PrefixTree:
    """No sequence may be the start of another. Sorted, they are the tree: a node is found when it is reached."""

    def __init__(self, sequences: Iterable[Ids]) -> None:
        self._sorted = sorted(sequences)
        self._whole, self._nodes = set(self._sorted), dict[Ids, Tensor]()

    def following(self, start: Ids) -> Tensor:
        if start not in self._nodes:
            below = self._sorted[bisect_left(self._sorted, start) : bisect_left(self._sorted, (*start, sys.maxsize))]
            self._nodes[start] = torch.tensor(sorted({ids[len(start)] for ids in below}))
        return self._nodes[start]

    def is_whole(self, ids: Ids) -> bool:
        return ids in self._whole


class AnyReply(NamedTuple):
    stop_ids: Collection[int]
    longest: int

    def following(self, start: Ids) -> None:
        return None

    def is_whole(self, ids: Ids) -> bool:
        return ids[-1] in self.stop_ids or len(ids) == self.longest


@torch.inference_mode()
def search(
    model: Any, prompts: Sequence[list[int]], replies: Replies, k: int, beams: int
) -> Iterator[tuple[int, list[Reply]]]:
    """The number of each prompt with its best `k` replies.

    The start that all prompts share is computed once. A batch has prompts of one length, so nothing is padded.
    """
    by_length = defaultdict(list)
    for number, prompt in enumerate(prompts):
        by_length[len(prompt)].append(number)
    pairs = zip(min(prompts)[:-1], max(prompts)[:-1], strict=False) if len(prompts) > 1 else ()
    shared, start = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))), DynamicCache()
    if shared:
        _next(model, [prompts[0][:shared]], start)
    for length, numbers in by_length.items():
        size = max(1, min(256, _BATCH_TOKENS // length) // beams)
        for batch in (numbers[at : at + size] for at in range(0, len(numbers), size)):
            cache = copy.deepcopy(start)
            cache.batch_repeat_interleave(len(batch))
            scores = _next(model, [prompts[number][shared:] for number in batch], cache)
            yield from zip(batch, _beam_search(model, cache, scores, replies, k, max(beams, k)), strict=True)


def _next(model: Any, ids: Sequence[Sequence[int]], cache: Any) -> Tensor:
    batch = torch.tensor(ids, device=model.device)
    logits: Tensor = model(input_ids=batch, past_key_values=cache, use_cache=True, logits_to_keep=1).logits[:, -1]
    return logits.log_softmax(-1, dtype=torch.float32).cpu()


def _beam_search(model: Any, cache: Any, scores: Tensor, replies: Replies, k: int, beams: int) -> list[list[Reply]]:
    """Each id only lowers a score, so a beam that is behind `k` whole replies is dropped."""
    whole: list[list[Reply]] = [[] for _ in scores]
    live = [(prompt, Reply(0.0, ())) for prompt in range(len(scores))]
    while True:
        growing = defaultdict(list)
        for row, (prompt, beam) in enumerate(live):
            allowed = replies.following(beam.ids)
            choices = scores[row] if allowed is None else scores[row, allowed]
            values, places = choices.topk(min(beams, len(choices)))
            for value, id_ in zip(
                values.tolist(), (places if allowed is None else allowed[places]).tolist(), strict=True
            ):
                reply = Reply(beam.log_probability + value, (*beam.ids, id_))
                if replies.is_whole(reply.ids):
                    whole[prompt].append(reply)
                else:
                    growing[prompt].append((reply, row))
        whole = [sorted(each, reverse=True)[:k] for each in whole]
        kept = [
            (prompt, reply, row)
            for prompt, each in growing.items()
            for reply, row in sorted(each, reverse=True)[:beams]
            if len(whole[prompt]) < k or reply > whole[prompt][-1]
        ]
        if not kept:
            return whole
        cache.reorder_cache(torch.tensor([row for _, _, row in kept]))
        live = [(prompt, reply) for prompt, reply, _ in kept]
        scores = _next(model, [reply.ids[-1:] for _, reply in live], cache)
