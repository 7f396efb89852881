"""Start a workspace from the files that come with the kit."""

from importlib.resources import files
from pathlib import Path

from toolgen_kit.storage.errors import UsageError
from toolgen_kit.storage.files import StrPath, find_files
from toolgen_kit.storage.outputs import write_file

_SUFFIXES = ".csv", ".jinja", ".json", ".jsonl", ".md", ".py", ".sh", ".txt", ".yaml", ".yml"


def new_workspace(folder: StrPath) -> int:
    """Copy the kit's recipes, `dataset_info.json` and sample data into a folder.

    Args:
        folder: The workspace. It is created if it does not exist.

    Returns:
        The number of files copied. Those that are already there are skipped.

    Raises:
        UsageError: One of the files exists with other contents. Nothing is copied then.
    """
    kit = Path(str(files("toolgen_kit")))
    sources = [
        path for part in ("recipes", "dataset_info.json", "examples") for path in find_files(kit / part, _SUFFIXES)
    ]
    targets = {path: Path(folder, path.relative_to(kit)) for path in sources}
    for path, target in targets.items():
        if target.exists() and target.read_bytes() != path.read_bytes():
            raise UsageError(f"{target} exists and differs from the kit's; choose another folder")
    missing = {path: target for path, target in targets.items() if not target.exists()}
    for path, target in missing.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        write_file(target, path.read_bytes())
    return len(missing)
