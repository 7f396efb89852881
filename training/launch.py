"""Call LLaMA-Factory: its unmodified command, or its trainer with the kit's speed patch."""

import gc
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from omegaconf import OmegaConf

from toolgen_kit.storage.errors import DataError, UsageError
from toolgen_kit.training.recipe import Recipe

Command = Literal["train", "export"]
# peft gives this warning for any architecture that can be tied, even if the model is untied.
TIED_WARNING = "Model has `tie_word_embeddings=True`"
_QUIET = {"LLAMAFACTORY_VERBOSITY": "WARNING", "PYTHONWARNINGS": f"ignore:{TIED_WARNING}"}
# By default glibc returns freed tensors to the system, so each step on a CPU pays for their page faults again.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "8000000000"}
NEW_ROWS_ONLY = "TOOLGEN_NEW_ROWS_ONLY"


@dataclass(frozen=True)
class TrainingMethod:
    """How stages are trained. These cannot be recipe settings, since `llamafactory-cli` rejects unknown keys."""

    stock: bool = False
    """Use unmodified `llamafactory-cli`. It is slower, with the same loss and gradients."""
    new_rows_only: bool = False
    """Under LoRA, train only the tool tokens' rows. This trains a different model from stock LLaMA-Factory."""

    def __post_init__(self) -> None:
        if self.stock and self.new_rows_only:
            raise UsageError("stock LLaMA-Factory cannot train the new rows alone; give one of the two options")


_STOCK = TrainingMethod(stock=True)


def machines() -> int:
    return int(os.environ.get("NNODES", 1))


def is_main_process() -> bool:
    """Of the `train` commands on several machines or under torchrun, only one manages the output folder."""
    return not any(int(os.environ.get(rank, 0)) for rank in ("NODE_RANK", "RANK"))


def llamafactory(command: Command, recipe: Recipe, method: TrainingMethod = _STOCK, locks: Sequence[int] = ()) -> None:
    """Run a LLaMA-Factory command in a subprocess. It logs only warnings, unless LLAMAFACTORY_VERBOSITY is set.

    The subprocess shares the `locks`, so they last while it runs, even if this process is killed.
    """
    # The virtual environment may not be activated, and LLaMA-Factory looks for torchrun on the PATH.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    program = shutil.which("llamafactory-cli", path=path)
    if program is None:
        raise UsageError("llamafactory-cli was not found; install toolgen-kit with its `train` extra")
    _release_memory()
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "recipe.yaml")
        OmegaConf.save(OmegaConf.create(recipe), file)
        environment = _QUIET | (KEEP_MEMORY if recipe.get("use_cpu") else {}) | dict(os.environ) | {"PATH": path}
        if recipe.get("use_cpu"):
            environment["CUDA_VISIBLE_DEVICES"] = ""  # otherwise LLaMA-Factory would start a process for each GPU
        if recipe.get("deepspeed") or machines() > 1:
            environment["FORCE_TORCHRUN"] = "1"  # by itself, LLaMA-Factory uses torchrun only for several local GPUs
        environment[NEW_ROWS_ONLY] = "1" if method.new_rows_only else ""
        environment["PYTHONSAFEPATH"] = "1"  # otherwise `-m` would import from the workspace
        start = [program, command] if method.stock else [sys.executable, "-m", f"{__package__}.patch.start"]
        status = subprocess.run([*start, file], env=environment, pass_fds=locks, check=False).returncode
    if status:
        raise DataError(f"LLaMA-Factory's {command} ended with status {status}; fix the cause above and run again")


def _release_memory() -> None:
    """Free what an earlier step's model held in this process. torch would keep its GPU memory from the trainer."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
