"""Encode a file of records within a length limit."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from toolgen_kit.records.dialogue import read_records
from toolgen_kit.records.errors import DataError
from toolgen_kit.records.model import Record, Turn
from toolgen_kit.records.toolgen import step_ends
from toolgen_kit.tokens.encoder import Encoded, Encoder
from toolgen_kit.training.shrink import Change, clip_to_fit, fitting_end, targets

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
    def fits(turns: list[Turn]) -> bool:
        return len(encoder.encode([turns])[0].ids) <= limit

    turns = record.conversations
    if not (end := fitting_end(turns, fits)):
        return Fitted(line, record, None, "left out", targets(turns))
    encoded = encoder.encode([clip_to_fit(turns[:end], fits)])[0]
    return Fitted(line, record, encoded, "shortened" if end == step_ends(turns)[-1] else "cut", targets(turns[end:]))
