"""Validate record files and data folders."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from toolgen_kit.records import folder, outputs
from toolgen_kit.records.dialogue import parse_record
from toolgen_kit.records.errors import DataError, UsageError
from toolgen_kit.records.files import Progress, decode, find_files, no_progress, read_items
from toolgen_kit.records.toolgen import read_tokens
from toolgen_kit.validate.rules import record_faults
from toolgen_kit.validate.schema import schema_faults

_SCHEMAS = {
    folder.CATALOG: "catalog",
    folder.REJECTED: "rejected",
    folder.REPORT: "report",
    folder.REGISTRY: "dataset-info",
}
_STAGE_OF = {folder.records_file(stage): stage for stage in folder.STAGES} | {folder.HELD_OUT: folder.FUNCTIONCALL}


@dataclass
class Validation:
    """Iterate over it for the faults. The counts are complete afterwards."""

    paths: Sequence[Path]
    tokens: Path | None = None
    """The token list for all files. By default each file is checked against the `tokens.txt` beside it."""
    progress: Progress = no_progress
    files: int = field(default=0, init=False)
    records: int = field(default=0, init=False)
    without_tokens: list[Path] = field(default_factory=list, init=False)
    """Record files whose tokens were not checked, for want of a token list."""

    def __iter__(self) -> Iterator[DataError]:
        token_lists: dict[Path, set[str] | None] = {}
        for path in dict.fromkeys(path for root in self.paths for path in _targets(root)):
            listed = self.tokens or path.parent / folder.TOKENS
            try:
                if path.is_dir():
                    yield from _folder_faults(path)
                    continue
                self.files += 1
                if listed not in token_lists:
                    token_lists[listed] = None  # a broken list is reported once
                    if self.tokens or listed.is_file():
                        token_lists[listed] = set(read_tokens(listed))
                yield from self._file_faults(path, token_lists[listed])
            except DataError as fault:
                yield fault

    def _file_faults(self, path: Path, tokens: set[str] | None) -> Iterator[DataError]:
        stage = _STAGE_OF.get(path.name) if folder.is_data_folder(path.parent) else None
        schema = _SCHEMAS.get(path.name, "record" if stage else "published-record")
        holds_records = path.name not in _SCHEMAS
        if holds_records and tokens is None and _STAGE_OF.get(path.name) != folder.FUNCTIONCALL:
            self.without_tokens.append(path)
        done, size = 0, path.stat().st_size
        for line, text in read_items(path):
            done += len(text)
            self.progress(path.name, done, size)
            self.records += holds_records
            try:
                value: Any = decode(text, object)
                problems = list(schema_faults(value, schema))
                if holds_records and not problems:
                    problems += record_faults(parse_record(text).conversations, tokens, stage)
                elif schema == "catalog" and not problems and tokens is not None and value["token"] not in tokens:
                    problems.append(f"{value['token']} is not in the token list; add it there, or convert again")
            except DataError as error:
                problems = [error.problem]
            yield from (DataError(problem, path, line) for problem in problems)
        if not done and schema != "rejected":
            yield DataError("the file is empty; convert again, or remove it", path, 1)


def _targets(root: Path) -> list[Path]:
    """Files and data folders. In a data folder only its own files count: packs and sources may lie there too."""
    if root.suffix in (".yaml", ".yml"):
        raise UsageError(f"{root} is not a record file; `toolgen-kit pack` checks a recipe against its data")
    if root.is_dir() and folder.is_data_folder(root):
        return [root, *(root / name for name in (*_STAGE_OF, *_SCHEMAS) if (root / name).is_file())]
    found = find_files(root)
    if not found:
        raise UsageError(f"{root} has no .json or .jsonl file")
    if found == [root]:
        return found
    inner = set(filter(folder.is_data_folder, {path.parent for path in found}))
    loose = [path for path in found if inner.isdisjoint(path.parents)]
    return loose + [path for data in sorted(inner) for path in _targets(data)]


def _folder_faults(data: Path) -> Iterator[DataError]:
    manifest = outputs.read_manifest(data, "data")
    if manifest and not manifest.complete:
        yield DataError("the conversion was interrupted; convert again", data / folder.REPORT, 1)
    for name in manifest.files if manifest else [folder.TOKENS] * (data / folder.CATALOG).is_file():
        if not (data / name).is_file():
            yield DataError(f"{name} is missing from this data folder; convert again", data / folder.REPORT, 1)
