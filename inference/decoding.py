"""Sample from a transformers model, with two savings that leave its distribution as it is.

Requests share their start, the list of functions, so the last one's keys and values are kept. And calls mostly copy
from the prompt, so the tokens that followed the last few once before are checked together in one pass.
"""

import threading
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from typing import Any

import torch
from transformers import DynamicCache, TopPLogitsWarper

from toolgen_kit.inference.engine import Sampling

_GUESSES = {4: 12, 3: 6, 2: 3}
"""How many tokens to guess after a repeat of this many."""
_PREFILL = 2048


class Decoder:
    def __init__(self, model: Any) -> None:
        self._model, self._lock = model, threading.Lock()
        self._cache, self._cached = DynamicCache(), list[int]()

    def sample(
        self, prompt: Sequence[int], sampling: Sampling, openings: list[list[int]], not_first: Collection[int]
    ) -> Iterator[int]:
        """Up to `max_tokens` ids. They start with one of `openings`, if there are any, and with none of `not_first`."""
        ids, end = list(prompt), len(prompt) + sampling.max_tokens
        repeats, pick = _Repeats(), _Picker(sampling)
        while len(ids) < end:
            guesses = (openings[0] if openings else repeats.guess(ids))[: end - len(ids) - 1]
            for logits, guess in zip(self._logits(ids, guesses), [*guesses, None], strict=True):
                token = pick(logits, [rest[0] for rest in openings], not_first if len(ids) == len(prompt) else ())
                openings = [rest[1:] for rest in openings if rest[0] == token and rest[1:]]
                ids.append(token)
                yield token
                if token != guess:
                    break

    @torch.inference_mode()
    def _logits(self, ids: list[int], guesses: list[int]) -> torch.Tensor:
        """For the token after `ids`, and after each guess."""
        with self._lock:
            kept = len(list(takewhile(bool, map(int.__eq__, self._cached, ids[:-1]))))
            self._cached = ids[:kept]
            self._cache.crop(kept)
            while len(ids) - kept > _PREFILL:
                self._forward(ids[kept : kept + _PREFILL], 1)
                kept += _PREFILL
            logits = self._forward(ids[kept:] + guesses, len(guesses) + 1)
            self._cached = ids + guesses
        return logits.float().cpu()

    def _forward(self, ids: list[int], wanted: int) -> torch.Tensor:
        batch = torch.tensor([ids], device=self._model.device)
        output = self._model(input_ids=batch, past_key_values=self._cache, use_cache=True, logits_to_keep=wanted)
        logits: torch.Tensor = output.logits[0, -wanted:]
        return logits


class _Repeats:
    """Where each short run of tokens last ended."""

    def __init__(self) -> None:
        self._ends: dict[tuple[int, ...], int] = {}
        self._indexed = max(_GUESSES)

    def guess(self, ids: list[int]) -> list[int]:
        for end in range(self._indexed, len(ids)):
            self._ends.update((tuple(ids[end - size : end]), end) for size in _GUESSES)
            self._indexed = end + 1
        for size, count in _GUESSES.items():
            if at := self._ends.get(tuple(ids[-size:])):
                return ids[at : at + count]
        return []


class _Picker:
    def __init__(self, sampling: Sampling) -> None:
        self._sampling, self._counts = sampling, Counter[int]()
        self._random = torch.Generator()
        if sampling.seed is None:
            self._random.seed()
        else:
            self._random.manual_seed(sampling.seed)

    def __call__(self, logits: torch.Tensor, only: list[int], never: Collection[int]) -> int:
        settings, logits = self._sampling, logits.clone()
        if self._counts and (settings.frequency_penalty or settings.presence_penalty):
            counts = torch.tensor(list(self._counts.values()))
            logits[list(self._counts)] -= counts * settings.frequency_penalty + settings.presence_penalty
        if only:
            logits = torch.full_like(logits, -torch.inf).index_put((torch.tensor(only),), logits[only])
        logits[list(never)] = -torch.inf
        if settings.temperature < 1e-5:
            token = int(logits.argmax())
        else:
            scores = logits[None] / settings.temperature
            if settings.top_p < 1:
                scores = TopPLogitsWarper(settings.top_p)(None, scores)
            token = int(torch.multinomial(scores.softmax(-1), 1, generator=self._random))
        self._counts[token] += 1
        return token
