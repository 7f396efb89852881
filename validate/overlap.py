"""Records that repeat one another, and test queries that occur in training."""

import heapq
import re
import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from toolgen_kit.records.errors import DataError, UsageError
from toolgen_kit.records.files import SUFFIXES, find_files, plain_name, read_as
from toolgen_kit.records.lines import read_lines, read_tsv
from toolgen_kit.records.model import Turn
from toolgen_kit.records.toolgen import BEGIN
from toolgen_kit.validate.findings import Finding

_LINE_BITS = 40
_WORDS = re.compile(r"\w+")


class Duplicates:
    """Holds 16 bytes for each record: its hash and its place, in buckets that are searched one at a time."""

    def __init__(self) -> None:
        self._files: dict[Path, int] = {}
        self._buckets = [array("q") for _ in range(64)]

    def add(self, records: Iterable[tuple[int, int]], path: Path) -> None:
        """Each record is given as its hash and its line."""
        file = self._files.setdefault(path, len(self._files)) << _LINE_BITS
        for digest, line in records:
            self._buckets[digest % len(self._buckets)].extend((digest, file | line))

    def __iter__(self) -> Iterator[Finding]:
        files = list(self._files)
        for places in heapq.merge(*(_pairs(_repeats(bucket)) for bucket in self._buckets)):
            (file, line), (first_file, first_line) = (divmod(place, 1 << _LINE_BITS) for place in places)
            problem = f"repeats {files[first_file].name}:{first_line}, so it counts twice; remove one"
            yield Finding("duplicate", problem, files[file], line, is_warning=True)


def _pairs(numbers: "array[int]") -> Iterator[tuple[int, int]]:
    return zip(numbers[::2], numbers[1::2], strict=True)


def _repeats(bucket: "array[int]") -> "array[int]":
    """The place of each repeat, followed by that of its first occurrence."""
    first: dict[int, int] = {}
    pairs = array("q")
    for digest, place in _pairs(bucket):
        if first.setdefault(digest, place) != place:
            pairs.extend((place, first[digest]))
    return pairs


class _Query(Struct):
    """ToolBench's and BEIR's queries, or a conversation."""

    query: str | None = None
    text: str | None = None
    conversations: list[dict[str, Any]] | None = None
    messages: list[dict[str, Any]] | None = None

    def request(self) -> object:
        turns = self.conversations or self.messages or ()
        asked = (t.get("content", t.get("value")) for t in turns if t.get("role", t.get("from")) in ("user", "human"))
        return self.query or self.text or next(asked, None)


class Leaks:
    """A query has leaked if a user turn has the same words, whatever their case, spacing and punctuation."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self.files: set[Path] = set()
        self._places: dict[str, str] = {}
        for root in roots:
            paths = find_files(root, (*SUFFIXES, ".txt"))
            self.files.update(path.resolve() for path in paths)
            queries = [(path, *query) for path in paths for query in _queries(path)]
            if not queries:
                raise UsageError(f"{root} has no test query; name a file or a folder that has")
            self._places |= {words: f"{path}:{line}" for path, line, text in queries if (words := _words(text))}

    def faults(self, turns: Sequence[Turn]) -> Iterator[tuple[str, str]]:
        for number, turn in enumerate(turns, 1):
            if turn.role == "user" and (place := self._places.get(_words(turn.content))):
                yield "leak", f"turn {number} is the test query of {place}; remove it from one of the two"


def _queries(path: Path) -> Iterator[tuple[int, str]]:
    name = plain_name(path).lower()
    if name.endswith(".query.txt"):  # ToolBench's retriever files have an id before each query
        yield from ((line, "\t".join(row[1:])) for line, row in read_tsv(path))
    elif name.endswith(".txt"):
        yield from read_lines(path)
    else:
        for line, query in read_as(path, _Query):
            if not isinstance(request := query.request(), str):
                raise DataError("this is no test query; give it a `query`, a `text` or a user turn", path, line)
            yield line, request


def _words(text: str) -> str:
    return " ".join(_WORDS.findall(unicodedata.normalize("NFKC", text.rstrip().removesuffix(BEGIN)).casefold()))
