"""Make records fit the length limit without touching a target."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from toolgen_kit.records.dialogue import read_records
from toolgen_kit.records.errors import DataError
from toolgen_kit.records.model import Record, Turn
from toolgen_kit.records.toolgen import shorten, step_ends
from toolgen_kit.tokens.encoder import Encoded, Encoder

Change = Literal["shortened", "cut", "left out"]
_CLIPS = [round(128 * 2 ** (step / 4)) for step in range(44, -1, -1)]
"""The lengths in characters that an observation or a description may be clipped to, longest first."""
_BATCH_CHARACTERS = 1 << 20


@dataclass(frozen=True)
class Fitted:
    line: int
    record: Record
    encoded: Encoded | None
    change: Change | None = None
    lost_targets: int = 0


def fit_file(
    path: Path, encoder: Encoder, limit: int, *, first_line: int = 1, max_records: int | None = None
) -> Iterator[Fitted]:
    """Each record of the file as it will be trained."""
    for batch in _batches(islice(read_records(path, first_line), max_records)):
        for (line, record), encoded in zip(batch, encoder.encode([r.conversations for _, r in batch]), strict=True):
            try:
                encoder.require_tokens(record.conversations)
            except DataError as error:
                raise DataError(error.problem, path, line) from None
            if not any(turn.loss for turn in record.conversations):
                yield Fitted(line, record, None, "left out")
            elif len(encoded.ids) <= limit:
                yield Fitted(line, record, encoded)
            else:
                yield _shrink(line, record, encoder, limit)


def _batches(records: Iterator[tuple[int, Record]]) -> Iterator[list[tuple[int, Record]]]:
    batch, size = [], 0
    for item in records:
        batch.append(item)
        size += sum(len(turn.content) for turn in item[1].conversations)
        if size > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch


def _shrink(line: int, record: Record, encoder: Encoder, limit: int) -> Fitted:
    """Keep as many whole steps as can be made to fit, then clip their context as little as possible."""
    turns = record.conversations

    def encode(end: int, clip: int) -> Encoded:
        return encoder.encode([shorten(turns[:end], clip)])[0]

    def targets(part: tuple[Turn, ...]) -> int:
        return sum(turn.loss for turn in part)

    ends = [end for end in step_ends(turns) if targets(turns[:end])][::-1]
    at = bisect_left(ends, True, key=lambda end: len(encode(end, _CLIPS[-1]).ids) <= limit)
    if at == len(ends):
        return Fitted(line, record, None, "left out", targets(turns))
    end = ends[at]
    clip = _CLIPS[bisect_left(_CLIPS, True, key=lambda clip: len(encode(end, clip).ids) <= limit)]
    return Fitted(line, record, encode(end, clip), "cut" if at else "shortened", targets(turns[end:]))
