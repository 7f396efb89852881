"""Lay a batch out as a tree of tokens, so that nothing is computed twice or in vain.

Records that start alike, such as one query with each of its tools, share the tokens of that start. Padding goes, and so
does all that follows a record's last label. The head is asked only for the positions that predict a label.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

IGNORE = -100
Ints = NDArray[np.int64]
_FILL = 0.75
"""Records are padded to one length for attention, in groups whose shortest has this share of the longest."""


def collate(rows: Sequence[Mapping[str, Sequence[int]]]) -> dict[str, Any]:
    """The model's arguments for rows of a pack. `labels` lists, for each position that has logits, all its targets."""
    ids, positions, paths, sources, targets = [], [], [], [], []
    previous = path = np.empty(0, np.int64)
    size = 0
    # In this order a record follows the one with which it shares most, and comes after any that it is the start of.
    for inputs, labels in sorted(_records(rows), key=lambda record: record[0].tobytes(), reverse=True):
        shared = _shared(previous, inputs)
        previous, path = inputs, np.concatenate([path[:shared], np.arange(size, size + len(inputs) - shared)])
        size += len(inputs) - shared
        ids.append(inputs[shared:])
        positions.append(np.arange(shared, len(inputs)))
        sources.append(path[labels != IGNORE])
        targets.append(labels[labels != IGNORE])
        if shared < len(inputs):
            paths.append(path)
    kept, table = _by_position(np.concatenate(sources), np.concatenate(targets))
    return {
        "input_ids": torch.from_numpy(np.concatenate(ids))[None],
        "position_ids": torch.from_numpy(np.concatenate(positions))[None],
        "logits_to_keep": torch.from_numpy(kept),
        "labels": torch.from_numpy(table)[None],
        "use_cache": False,
        **_attention_layout(paths),
    }


def _records(rows: Sequence[Mapping[str, Sequence[int]]]) -> Iterator[tuple[Ints, Ints]]:
    """The ids of each record up to the one that predicts its last label, and what each of them predicts."""
    for row in rows:
        ids, labels, segments = (np.asarray(row[key], np.int64) for key in ("input_ids", "labels", "attention_mask"))
        for start, end in pairwise([0, *np.flatnonzero(np.diff(segments)) + 1, len(ids)]):
            if len(predicting := np.flatnonzero(labels[start + 1 : end] != IGNORE)):
                stop = start + predicting[-1] + 1
                yield ids[start:stop], labels[start + 1 : stop + 1]


def _shared(one: Ints, other: Ints) -> int:
    length = min(len(one), len(other))
    return int(np.append(one[:length] != other[:length], True).argmax())


def _by_position(sources: Ints, targets: Ints) -> tuple[Ints, Ints]:
    """The distinct positions, and a row of targets for each, padded with `IGNORE`."""
    order = np.argsort(sources, kind="stable")
    kept, first, row, counts = np.unique(sources[order], return_index=True, return_inverse=True, return_counts=True)
    table = np.full((len(kept), counts.max()), IGNORE)
    table[row, np.arange(len(row)) - first[row]] = targets[order]
    return kept, table


def _attention_layout(paths: Sequence[Ints]) -> dict[str, Any]:
    """How to spread the tree out into whole records, the shape of each group of those, and the way back."""
    groups: list[list[Ints]] = []
    for path in sorted(paths, key=len, reverse=True):
        if not groups or len(path) < _FILL * len(groups[-1][0]):
            groups.append([])
        groups[-1].append(path)
    spread = np.concatenate([np.resize(path, len(group[0])) for group in groups for path in group])
    is_real = np.concatenate([np.arange(len(group[0])) < len(path) for group in groups for path in group])
    back = np.flatnonzero(is_real)[np.unique(spread[is_real], return_index=True)[1]]
    shapes = [(len(group), len(group[0])) for group in groups]
    return {"tree_spread": torch.from_numpy(spread), "tree_back": torch.from_numpy(back), "tree_shapes": shapes}
