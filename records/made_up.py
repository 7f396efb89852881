"""The marks of function-calling records that are not as their source had them."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from toolgen_kit.records.folder import Written, records_file
from toolgen_kit.records.model import Record, Turn
from toolgen_kit.records.report import Report
from toolgen_kit.records.stages import FUNCTIONCALL
from toolgen_kit.storage.errors import DataError
from toolgen_kit.storage.files import decode

NO_FUNCTION, PARALLEL, MISSING_ARGUMENT = ADDED_KINDS = "no-function", "parallel", "missing-argument"
"""The kinds of `augment` that add a record."""
DISTRACTORS, RENAMED = "distractors", "renamed"
"""The kinds that change one."""


class _Marked(Struct):
    """A record, also after a table has given it an empty cell for each mark that it lacks."""

    conversations: list[Turn]
    writer: str | None = None
    augmented: tuple[str, ...] | None = None


def read_marks(text: str) -> Record:
    """Return a record with no turns, and the row's marks. Only a row in the kit's own layout has any."""
    if '"augmented"' in text or '"writer"' in text:  # parsing every row is slow
        with suppress(DataError):
            row = decode(text, _Marked)
            if any(turn.loss for turn in row.conversations):
                return Record((), row.writer or "", row.augmented or ())
    return Record(())


def origin_note(record: Record) -> str:
    """Say who made up a record, or return "" for a real one."""
    notes = {"written by": record.writer, "augmented:": ", ".join(record.augmented)}
    return "; ".join(f"{label} {text}" for label, text in notes.items() if text)


def with_marks_counted(report: Report, data: Path) -> Report:
    """Return the report with the marks of a folder's function-calling records counted."""
    kinds, writers = Counter[str](), Counter[str]()
    with (data / records_file(FUNCTIONCALL.name)).open("rb") as lines:
        for line in lines:
            marks = read_marks(line.decode())
            kinds.update(marks.augmented)
            writers.update([marks.writer] if marks.writer else [])
    written = {FUNCTIONCALL.name: Written(", ".join(sorted(writers)), writers.total())} if writers else {}
    return replace(report, augmented=dict(sorted(kinds.items())), written=written)
