"""Find input files, and stream the JSON items in them."""

import ast
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO, TypeVar

import msgspec

from toolgen_kit.records.errors import DataError, UsageError

T = TypeVar("T")
Progress = Callable[[str, int, int], None]
"""Told what is being worked on, how much of it is done, and how much there is."""

JSON_SUFFIXES = (".json", ".jsonl")
PARQUET = ".parquet"
MAX_ITEM = 256 << 20
_CHUNK = 1 << 20
_TOO_LARGE = f"an item is larger than {MAX_ITEM >> 20} MiB"
_NOT_BLANK = re.compile(r"\S|\Z")


def no_progress(label: str, done: int, total: int) -> None:
    """The `Progress` of a caller that shows none."""


def find_files(root: Path, suffixes: Collection[str] = JSON_SUFFIXES) -> list[Path]:
    """`root` if it is a file, else the files under it that have one of `suffixes` and are not hidden, sorted."""
    if not root.exists():
        raise UsageError(f"{root} does not exist")
    if not root.is_dir():
        return [root]
    found: list[Path] = []
    visited = set()
    for folder, folders, names in os.walk(root, onerror=_raise, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        wanted = (name for name in names if name.lower().endswith(tuple(suffixes)) and not name.startswith("."))
        found += (Path(folder, name) for name in sorted(wanted))
    return found


def _raise(error: OSError) -> None:
    raise error


def open_text(path: Path, newline: str | None = None) -> TextIO:
    """Bytes that are not UTF-8 are let through, so that they spoil one item and not the rest of the file."""
    return path.open(encoding="utf-8-sig", errors="surrogateescape", newline=newline)


def read_items(path: Path) -> Iterator[tuple[int, str]]:
    """The line number and text of each item of a JSON array, a JSON Lines file, or a file of one object.

    For a Parquet file, the number of each row and the row as JSON.
    """
    if path.suffix.lower() == PARQUET:
        yield from enumerate(_parquet_rows(path), 1)
        return
    with open_text(path) as stream:
        most = min(MAX_ITEM, path.stat().st_size + 1)  # `read` allocates all that it is allowed
        first = stream.read(min(_CHUNK, most)).lstrip().partition("\n")[0].rstrip()
        stream.seek(0)
        if first.startswith("["):
            yield from _array_items(stream, path)
            return
        by_line = first.endswith("}") or (path.suffix == ".jsonl" and first != "{")
        read = stream.readline if by_line else stream.read
        for line, text in enumerate(iter(lambda: read(most), ""), 1):
            if len(text) == MAX_ITEM:
                raise DataError(f"{_TOO_LARGE}; split it", path, line)
            if not text.isspace():
                yield line, text


def _parquet_rows(path: Path) -> Iterator[str]:
    from pyarrow import ArrowException, parquet

    try:
        for batch in parquet.ParquetFile(path, pre_buffer=False).iter_batches(256):
            yield from (msgspec.json.encode(without_nulls(row)).decode() for row in batch.to_pylist())
    except (ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"not readable as Parquet ({error}); fetch it again", path) from None


def without_nulls(value: Any) -> Any:
    """Arrow gives each object the keys of all the others in its column, as nulls."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def _array_items(stream: TextIO, path: Path) -> Iterator[tuple[int, str]]:
    """Streaming JSON parsers do not tell the line of an item, which every message needs."""
    scan = json.JSONDecoder().raw_decode
    buffer = stream.read(_CHUNK)
    at = buffer.index("[") + 1
    line = 1 + buffer.count("\n", 0, at)
    closed = buffer[at:].lstrip().startswith("]")
    if closed:
        at = buffer.index("]") + 1
    while not closed:
        start = skip_blanks(buffer, at)
        try:
            end = scan(buffer, start)[1]
            after = skip_blanks(buffer, end)
            if not buffer.startswith((",", "]"), after):
                raise json.JSONDecodeError("Expecting ',' or ']'", buffer, after)
        except json.JSONDecodeError as error:
            held = len(buffer) - at
            if held < MAX_ITEM and (more := stream.read(max(held, _CHUNK))):
                buffer, at = buffer[at:] + more, 0
                continue
            problem = f"not JSON ({error.msg})" + (f", or {_TOO_LARGE}" if held >= MAX_ITEM else "")
            problem += "; nothing from here on can be read, so mend the file or fetch it again"
            raise DataError(problem, path, line + buffer.count("\n", at, error.pos)) from None
        except (RecursionError, ValueError) as error:
            raise DataError(f"an item cannot be read ({error}); remove it", path, line) from None
        yield line + buffer.count("\n", at, start), buffer[start:end]
        line += buffer.count("\n", at, after)
        at, closed = after + 1, buffer[after] == "]"
    if (buffer[at:] + stream.read(_CHUNK)).strip():
        raise DataError("text follows the end of the JSON array; keep one array in a file", path, line)


def skip_blanks(text: str, at: int) -> int:
    return next(_NOT_BLANK.finditer(text, at)).start()


def decode(text: str | bytes | msgspec.Raw, shape: type[T]) -> T:
    """Parse JSON text as `shape`, or raise a `DataError` that the caller can give a place."""
    try:
        return msgspec.json.decode(text, type=shape)
    except UnicodeError:
        raise DataError("the text is not UTF-8; save the file as UTF-8") from None
    except msgspec.ValidationError as error:
        raise DataError(f"{error}; correct that field") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise DataError(f"not JSON ({error}); mend or remove it") from None


def convert(value: Any, shape: type[T]) -> T:
    """`decode`, for JSON that is parsed already."""
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, RecursionError) as error:
        raise DataError(f"{error}; correct that field") from None


def decode_literal(text: str, shape: type[T]) -> T | None:
    """Parse a Python literal as `shape`, evaluating no code. None if it is not one."""
    try:
        return msgspec.convert(ast.literal_eval(text), shape)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError, msgspec.ValidationError):
        return None


def read_json(path: Path, shape: type[T]) -> T:
    """A small file of one JSON value."""
    try:
        with open_text(path) as stream:
            return decode(stream.read(), shape)
    except DataError as error:
        raise DataError(error.problem, path, 1) from None


def json_line(item: Any) -> bytes:
    return msgspec.json.encode(item) + b"\n"


def json_document(item: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(item)) + b"\n"


def write_lines(path: Path, items: Iterable[Any]) -> int:
    """Write JSON Lines, and return how many."""
    count = 0
    with path.open("wb") as stream:
        for item in items:
            stream.write(json_line(item))
            count += 1
    return count
