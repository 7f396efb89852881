"""Export records for ToolGen's own trainer, which has per-turn masks."""

from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from toolgen_kit.converters.exports.arrays import export_folder, write_array
from toolgen_kit.records import folder
from toolgen_kit.records.dialogue import as_chat, read_records
from toolgen_kit.records.model import Record, Turn


def export_toolgen(data: Path, out: Path) -> dict[str, int]:
    """Write `<stage>.json` and `virtual_tokens.txt`, and return the rows of each stage."""
    stages, rows = folder.require_stages(data), {}
    with export_folder(data, out, "virtual_tokens.txt") as staged:
        for stage in stages:
            records = read_records(data / folder.records_file(stage))
            rows[stage] = write_array(staged / f"{stage}.json", (_row(record) for _, record in records))
    return rows


def _row(record: Record) -> dict[str, Any]:
    """That trainer renders any role but `system` and `user` as the assistant, so observations go out as the user's."""
    system, chat = as_chat(record.conversations)
    return {"conversations": [asdict(turn) for turn in [Turn("system", system)] * bool(system) + chat]}
