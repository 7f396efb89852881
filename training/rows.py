"""Lay encoded records out as the rows that LLaMA-Factory's collator expects."""

import hashlib
from array import array
from bisect import bisect_left, insort
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from toolgen_kit.tokens.encoder import IGNORE, Encoded

_BATCH_TOKENS = 1 << 20


class Spool:
    """Encoded records on disk, by number. Memory holds 24 bytes for each."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.highest_id = file, 0
        self._offsets, self.lengths, self._groups = array("q"), array("q"), array("Q")

    def add(self, encoded: Encoded, group: str) -> int:
        self._offsets.append(self._file.tell())
        self.lengths.append(len(encoded.ids))
        self._groups.append(int.from_bytes(hashlib.blake2b(group.encode(), digest_size=8).digest()))
        self.highest_id = max(self.highest_id, int(encoded.ids.max()))
        self._file.write(encoded.ids.tobytes() + encoded.labels.tobytes())
        return len(self.lengths) - 1

    def get(self, number: int) -> NDArray[np.int32]:
        """The ids above the labels."""
        self._file.seek(self._offsets[number])
        return np.frombuffer(self._file.read(8 * self.lengths[number]), np.int32).reshape(2, -1)

    def split(self, size: float, seed: int) -> tuple[list[int], list[int]]:
        """Training and validation records, with about `size` of the latter. No group is on both sides."""
        _, group_of, counts = np.unique(self._groups, return_inverse=True, return_counts=True)
        order = np.random.default_rng(seed).permutation(len(counts))
        wanted = size if size >= 1 else size * len(group_of)
        held = np.isin(group_of, order[: np.searchsorted(counts[order].cumsum(), wanted) + 1])
        return np.flatnonzero(~held).tolist(), np.flatnonzero(held).tolist()


def best_fit(numbers: Sequence[int], lengths: Sequence[int], capacity: int, seed: int) -> list[list[int]]:
    """Put each record into the fullest row that has room. The order is random, so a row is a fair sample."""
    rows: list[list[int]] = []
    rooms: list[tuple[int, int]] = []
    shortest = min(lengths[number] for number in numbers)
    for number in np.random.default_rng(seed).permutation(numbers).tolist():
        at = bisect_left(rooms, (lengths[number], 0))
        room, row = rooms.pop(at) if at < len(rooms) else (capacity, len(rows))
        if row == len(rows):
            rows.append([])
        rows[row].append(number)
        if room - lengths[number] >= shortest:
            insort(rooms, (room - lengths[number], row))
    return rows


def write_rows(path: Path, rows: Sequence[Sequence[int]], spool: Spool, pad_id: int | None) -> None:
    """With a `pad_id` the rows are packed: all of one length, each record with its own segment number and positions."""
    width = -(-max(sum(spool.lengths[number] for number in row) for row in rows) // 8) * 8
    names = ["input_ids", "labels", "attention_mask"] + ([] if pad_id is None else ["position_ids"])
    schema = pa.schema([(name, pa.list_(pa.int32())) for name in names])
    step = max(1, _BATCH_TOKENS // width)
    with pa.ipc.new_stream(str(path), schema) as writer:
        for start in range(0, len(rows), step):
            blocks = [_block(row, spool, width, pad_id) for row in rows[start : start + step]]
            offsets = np.cumsum([0, *(block.shape[1] for block in blocks)], dtype=np.int32)
            values = np.hstack(blocks)[: len(names)]
            writer.write_batch(pa.record_batch([pa.ListArray.from_arrays(offsets, v) for v in values], schema=schema))


def _block(row: Sequence[int], spool: Spool, width: int, pad_id: int | None) -> NDArray[np.int32]:
    """A row's ids, labels, segment numbers and positions, one above the other."""
    block = np.empty((4, spool.lengths[row[0]] if pad_id is None else width), np.int32)
    start = 0
    for segment, number in enumerate(row, 1):
        end = start + spool.lengths[number]
        block[:2, start:end] = spool.get(number)
        block[2, start:end] = segment
        block[3, start:end] = np.arange(end - start)
        start = end
    block[:, start:] = [[pad_id or 0], [IGNORE], [0], [0]]
    return block
