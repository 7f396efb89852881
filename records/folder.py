"""The data folder: its file names, its LLaMA-Factory registry, and what is derived from its records."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from toolgen_kit.records import outputs
from toolgen_kit.records.files import json_document, read_json

STAGES = ("memorization", "retrieval", "agent")
TOKENS, CATALOG, REJECTED, REPORT = "tokens.txt", "catalog.jsonl", "rejected.jsonl", "report.json"
REGISTRY = "dataset_info.json"
_PACKS = "packs"
_PACK_LIST = ".toolgen-packs.txt"


def records_file(stage: str) -> str:
    return f"{stage}.jsonl"


def unfolded_file(stage: str) -> str:
    return f"{stage}.unfolded.jsonl"


def stages_in(folder: Path) -> list[str]:
    return [stage for stage in STAGES if (folder / records_file(stage)).is_file()]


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


def note_pack(folder: Path, pack: Path) -> None:
    """Remember a pack of this folder's records, wherever it lies, for `retire_derived`."""
    if outputs.read_manifest(folder, "data") and pack.resolve() not in _noted_packs(folder):
        with (folder / _PACK_LIST).open("a", encoding="utf-8") as stream:
            print(os.path.relpath(pack.resolve(), folder.resolve()), file=stream)


def _noted_packs(folder: Path) -> set[Path]:
    path = folder / _PACK_LIST
    return {(folder / line).resolve() for line in path.read_text("utf-8").splitlines()} if path.exists() else set()


def is_foreign_pack(path: Path) -> bool:
    """Whether this is a tokenized set that LLaMA-Factory saved by itself."""
    return (path / "dataset_dict.json").is_file() and outputs.read_manifest(path, "pack") is None


def retire_derived(folder: Path) -> None:
    """Take away all that was made from the old records, because LLaMA-Factory prefers any pack to its dataset."""
    inside = {path.parent.resolve() for path in (folder / _PACKS).rglob("dataset_dict.json")}
    for pack in sorted(inside | _noted_packs(folder)):
        if not is_foreign_pack(pack):
            outputs.remove(pack, "pack")
        elif ".old-" not in pack.name:
            outputs.set_aside(pack)
    outputs.remove(folder, "export")
    (folder / _PACK_LIST).unlink(missing_ok=True)
