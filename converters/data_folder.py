"""Write a data folder whole, or leave the earlier one as it was."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from toolgen_kit.converters.ledger import Ledger, Tally
from toolgen_kit.records import folder, outputs
from toolgen_kit.records.errors import DataError, UsageError
from toolgen_kit.records.files import Progress, json_document, json_line, write_lines
from toolgen_kit.records.model import Record, Tool
from toolgen_kit.records.packs import retire_packs
from toolgen_kit.records.toolgen import FINISH


class Report(Struct, frozen=True, omit_defaults=True):
    """`report.json`: what became of each kind of input, and the records of each stage."""

    format_version: int
    indexing: str
    system_prompt: str
    tokens: int
    records: dict[str, int]
    inputs: dict[str, Tally]
    held_out: int = 0


class DataFolder:
    """A conversion in progress. Nothing is visible in `out` before `finish`."""

    def __init__(self, out: Path, staged: Path, ledger: Ledger) -> None:
        self._out, self._staged, self.ledger = out, staged, ledger
        self._records: dict[str, int] = {}
        self._tokens = self._held_out = 0

    def write_catalog(self, tools: Sequence[Tool]) -> None:
        write_lines(self._staged / folder.CATALOG, tools)
        tokens = [tool.token for tool in (*tools, FINISH)]
        (self._staged / folder.TOKENS).write_bytes("".join(f"{token}\n" for token in tokens).encode())
        self._tokens = len(tokens)

    def write_stage(self, stage: str, records: Iterable[Record]) -> None:
        """A stage that was given input and makes nothing of it fails the conversion."""
        self._records[stage] = write_lines(self._staged / folder.records_file(stage), records)
        if not self._records[stage]:
            rejects = "".join(f"\n  {reject}" for reject in self.ledger.examples)
            raise DataError(f"no {stage} record could be made, so nothing was written. Among the rejects:{rejects}")

    def hold_out(self, records: Iterable[Record], is_held: Callable[[Record], bool]) -> Iterator[Record]:
        """Write some of the records to a file that no recipe trains on, and pass on the others."""
        with (self._staged / folder.HELD_OUT).open("wb") as held:
            for record in records:
                if is_held(record):
                    held.write(json_line(record))
                    self._held_out += 1
                else:
                    yield record
        if self._held_out == 0:
            (self._staged / folder.HELD_OUT).unlink()

    def finish(self, units: Sequence[str], *, indexing: str, system_prompt: str) -> Report:
        self.ledger.close()
        tallies = self.ledger.tallies(units)
        report = Report(
            outputs.FORMAT_VERSION, indexing, system_prompt, self._tokens, self._records, tallies, self._held_out
        )
        (self._staged / folder.REPORT).write_bytes(json_document(report))
        made_from = folder.records_fingerprint(self._staged)
        outputs.require_free(self._staged, self._out, "data")
        if made_from != folder.records_fingerprint(self._out):
            retire_packs(self._out)
            outputs.remove(self._out, "export")
        outputs.publish(self._staged, self._out, "data", made_from)
        folder.write_registry(self._out, self._records)
        return report


@contextmanager
def data_folder(out: Path, progress: Progress, first_stage: str) -> Iterator[DataFolder]:
    if (stages := folder.stages_in(out)) and first_stage not in stages:
        raise UsageError(f"{out} holds {stages[0]} records, which this would remove; choose another folder")
    folder.read_registry(out)  # a broken one stops the conversion before it starts, not after
    with outputs.staging(out) as staged, (staged / folder.REJECTED).open("wb") as rejected:
        yield DataFolder(out, staged, Ledger(rejected, progress))
