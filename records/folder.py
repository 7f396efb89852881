"""The data folder: its file names and its LLaMA-Factory registry."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from toolgen_kit.records import outputs
from toolgen_kit.records.files import json_document, read_json

TOOLGEN_STAGES, FUNCTIONCALL = ("memorization", "retrieval", "agent"), "functioncall"
STAGES = (*TOOLGEN_STAGES, FUNCTIONCALL)
TOKENS, CATALOG, REJECTED, REPORT = "tokens.txt", "catalog.jsonl", "rejected.jsonl", "report.json"
REGISTRY, HELD_OUT = "dataset_info.json", "held-out.jsonl"


def records_file(stage: str) -> str:
    return f"{stage}.jsonl"


def unfolded_file(stage: str) -> str:
    return f"{stage}.unfolded.jsonl"


def stages_in(folder: Path) -> list[str]:
    return [stage for stage in STAGES if (folder / records_file(stage)).is_file()]


def is_data_folder(path: Path) -> bool:
    """A copy may have lost its hidden manifest."""
    marks = (CATALOG, records_file(FUNCTIONCALL))
    has_files = (path / REPORT).is_file() and any((path / name).is_file() for name in marks)
    return has_files or outputs.read_manifest(path, "data") is not None


def records_fingerprint(folder: Path) -> str:
    return outputs.fingerprint({name: outputs.file_digest(folder / records_file(name)) for name in stages_in(folder)})


def registry_entry(stage: str, prefix: str = "") -> dict[str, Any]:
    """LLaMA-Factory reads `file_name` and `pack` reads `records`.

    LLaMA-Factory ignores `loss`, and spells out a token that the model lacks. So it is never pointed at the records:
    without a pack or an export that was asked for, it stops at a missing file.
    """
    return {
        "file_name": prefix + unfolded_file(stage),
        "records": prefix + records_file(stage),
        "formatting": "sharegpt",
        "columns": {"messages": "conversations"},
        "tags": {
            "role_tag": "role",
            "content_tag": "content",
            "user_tag": "user",
            "assistant_tag": "assistant",
            "system_tag": "system",
        },
    }


def read_registry(folder: Path) -> dict[str, dict[str, Any]]:
    path = folder / REGISTRY
    return read_json(path, dict[str, dict[str, Any]]) if path.is_file() else {}


def write_registry(folder: Path, stages: Iterable[str]) -> None:
    """Register these stages, and keep the entries that the user added."""
    ours = {f"toolgen_{stage}" for stage in STAGES}
    entries = {name: entry for name, entry in read_registry(folder).items() if name not in ours}
    entries |= {f"toolgen_{stage}": registry_entry(stage) for stage in stages}
    outputs.write_file(folder / REGISTRY, json_document(entries))
