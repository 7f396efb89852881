"""Turn the paths and Hub names that a user gives into the files to read."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from toolgen_kit.pinned.datasets_fix import mend_datasets
from toolgen_kit.records import folder
from toolgen_kit.records.stages import FUNCTIONCALL, STAGES
from toolgen_kit.storage.errors import UsageError
from toolgen_kit.storage.files import SUFFIXES, StrPaths, as_paths, find_files, plain_name, storable, write_lines
from toolgen_kit.storage.items import without_nulls
from toolgen_kit.storage.sheets import LOCK_PREFIX

_OUTPUTS = {folder.CATALOG, folder.HELD_OUT_FILE, folder.REGISTRY, folder.REJECTED, folder.REPORT, folder.TEST_QUERIES}
_OUTPUTS |= {name(stage) for stage in STAGES for name in (folder.records_file, folder.unfolded_file)}


class InputFile(Struct, frozen=True):
    """A file to read.

    Attributes:
        name: Its path from the folder that the user gave, so that reports do not depend on where that folder is.
        given: Whether the user named this file itself, not a folder that contains it.
    """

    path: Path
    name: str
    given: bool
    size: int


def input_files(roots: StrPaths, suffixes: Sequence[str], out: Path) -> list[InputFile]:
    """List the files in `roots`, each once. Inside folders, skip what an earlier conversion wrote."""
    files: dict[object, InputFile] = {}
    for root in as_paths(roots):
        found = [path for path in find_files(root, suffixes) if path == root or not _is_clutter(path, out)]
        if not found:
            raise UsageError(f"{root} has no file that ends in {' or '.join(suffixes)}")
        root_name = root.resolve().name
        given = found == [root]
        for path in found:
            identity, size = _identity(path)
            if given or identity not in files:
                name = path.name if given else "/".join((root_name, *path.parts[len(root.parts) :]))
                files[identity] = InputFile(path, storable(name), given, size)
    return list(files.values())


def _identity(path: Path) -> tuple[object, int]:
    """Return a key that is equal for links to one file, and the size. A broken link is rejected when it is read."""
    try:
        status = path.stat()
    except OSError:
        return path, 0
    return (status.st_dev, status.st_ino or path), status.st_size


def _is_clutter(path: Path, out: Path) -> bool:
    return path.name.startswith(LOCK_PREFIX) or _is_output(path, out)


def _is_output(path: Path, out: Path) -> bool:
    """Return whether this is a data folder's own file, which must not be read as input (held-out records above all).

    The exception is `functioncall.jsonl` in a folder other than `out`.
    """
    if path.name == folder.records_file(FUNCTIONCALL.name):
        return path.parent.resolve() == out.resolve() and folder.is_data_folder(out)
    if path.name in _OUTPUTS and folder.is_data_folder(path.parent):
        return True
    return "packs" in path.parts and any(p.name == "packs" and folder.is_data_folder(p.parent) for p in path.parents)


def is_hub_name(path: Path) -> bool:
    """Return whether this has the form `owner/name` and does not look like a mistyped local path."""
    is_local = path.parent.exists() or plain_name(path).lower().endswith(SUFFIXES)
    return not is_local and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path.as_posix()) is not None


def fetch_dataset(name: Path, scratch: Path) -> Path:
    """Download the `train` split of a Hub dataset as a JSON Lines file in `scratch`, and return its path."""
    import datasets

    mend_datasets()

    try:
        rows = datasets.load_dataset(name.as_posix(), split="train")
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"{name} is not a path, and the Hub gives no `train` split for it ({cause})") from None
    path = scratch / f"{'--'.join(name.parts)}.jsonl"
    write_lines(path, map(without_nulls, rows))
    return path
