"""Write output folders so that nothing is stale, half-written or taken from the user.

Each output has a hidden manifest: the fingerprint of what it was made from, and the files that the kit wrote.
Only those files are ever replaced or removed.
"""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from toolgen_kit.records.errors import UsageError
from toolgen_kit.records.files import json_document, read_json

FORMAT_VERSION = 1
Kind = Literal["data", "export", "pack", "tokens", "train", "merge"]


class Manifest(Struct, frozen=True):
    fingerprint: str
    files: dict[str, int]
    complete: bool
    format_version: int = FORMAT_VERSION


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _manifest_path(folder: Path, kind: Kind) -> Path:
    return folder / f".toolgen-{kind}.json"


def require_known_format(folder: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise UsageError(f"{folder} was written by a newer toolgen-kit; upgrade to use it")


def read_manifest(folder: Path, kind: Kind) -> Manifest | None:
    path = _manifest_path(folder, kind)
    if not path.is_file():
        return None
    manifest = read_json(path, Manifest)
    require_known_format(folder, manifest.format_version)
    if any(Path(name).is_absolute() or ".." in Path(name).parts for name in manifest.files):
        raise UsageError(f"{path} lists files outside its folder; remove it")
    return manifest


def write_manifest(folder: Path, kind: Kind, manifest: Manifest) -> None:
    write_file(_manifest_path(folder, kind), json_document(manifest))


def write_file(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.draft")
    draft.write_bytes(content)
    draft.replace(path)


def is_current(folder: Path, kind: Kind, made_from: str) -> bool:
    """Whether the output was finished from these inputs, and still has all of its files."""
    manifest = read_manifest(folder, kind)
    if manifest is None or not manifest.complete or manifest.fingerprint != made_from:
        return False
    return all((folder / n).is_file() and (folder / n).stat().st_size == size for n, size in manifest.files.items())


def require_own(folder: Path, kind: Kind) -> None:
    """Refuse a folder that holds another's work, where two sets of files side by side would be misread."""
    if folder.exists() and read_manifest(folder, kind) is None and any(folder.glob("[!.]*")):
        raise UsageError(f"{folder} holds files that this command did not write; move them, or choose another folder")


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """An empty folder inside `folder` to build in, for one process at a time. It is gone afterwards."""
    from filelock import FileLock, Timeout  # it loads asyncio, which commands that only read can do without

    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; name a folder")
    is_new, work = not folder.exists(), folder / ".toolgen-staging"
    work.mkdir(parents=True, exist_ok=True)
    lock = FileLock(work / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(f"another command is writing {folder}; wait for it to end") from None
    try:
        shutil.rmtree(work / "new", ignore_errors=True)  # left by a command that was killed
        (work / "new").mkdir()
        yield work / "new"
    finally:
        shutil.rmtree(work, ignore_errors=True)
        lock.release()
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def _sizes(folder: Path) -> dict[str, int]:
    return {p.relative_to(folder).as_posix(): p.stat().st_size for p in sorted(folder.rglob("*")) if p.is_file()}


def _own_files(folder: Path, kind: Kind) -> dict[str, int]:
    return manifest.files if (manifest := read_manifest(folder, kind)) else {}


def require_free(staged: Path, folder: Path, kind: Kind) -> None:
    """Refuse if a staged file would replace one that the kit did not write."""
    for name in sorted(_sizes(staged).keys() - _own_files(folder, kind).keys()):
        if (folder / name).exists():
            raise UsageError(f"{folder / name} was not written by this command; move it, or choose another folder")


def publish(staged: Path, folder: Path, kind: Kind, made_from: str) -> None:
    """Put the staged files in the place of the earlier output. Old and new files are never there together."""
    require_free(staged, folder, kind)
    old, files = _own_files(folder, kind), _sizes(staged)
    write_manifest(folder, kind, Manifest(made_from, old | files, complete=False))
    _unlink(folder, old)
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (staged / name).replace(folder / name)
    write_manifest(folder, kind, Manifest(made_from, files, complete=True))


def remove(folder: Path, kind: Kind) -> None:
    """Remove the files of an output, and the folders that this leaves empty."""
    if manifest := read_manifest(folder, kind):
        _unlink(folder, manifest.files)
        _manifest_path(folder, kind).unlink()
        with suppress(OSError):
            folder.rmdir()


def _unlink(folder: Path, files: dict[str, int]) -> None:
    for name in files:
        (folder / name).unlink(missing_ok=True)
        if "/" in name:
            with suppress(OSError):
                (folder / name).parent.rmdir()


def set_aside(folder: Path) -> Path:
    """Rename a folder that is outdated but not the kit's to delete, and return its new path."""
    names = (folder.with_name(f"{folder.name}.old-{number}") for number in count(1))
    return folder.rename(next(name for name in names if not name.exists()))
