"""Run `llamafactory-cli train RECIPE` with the speed patch installed in each process."""

import os
import sys
from pathlib import Path

from toolgen_kit.pinned.datasets_fix import mend_datasets
from toolgen_kit.training.launch import NEW_ROWS_ONLY
from toolgen_kit.training.recipe import load_recipe


def main() -> None:
    from llamafactory import launcher
    from llamafactory.extras.misc import get_device_count, is_env_enabled

    if "LOCAL_RANK" not in os.environ and (is_env_enabled("FORCE_TORCHRUN") or get_device_count() > 1):
        # The launcher puts its own `__file__` into the torchrun command, and splits that command at spaces.
        launcher.__file__ = f"-m {__spec__.name}"
        os.environ["FORCE_TORCHRUN"] = "1"
        sys.argv.insert(1, "train")
        launcher.launch()

    from llamafactory.train.tuner import run_exp

    from toolgen_kit.training.patch import new_rows, trainer

    mend_datasets()
    trainer.install(load_recipe(Path(sys.argv[1])))
    if os.environ.get(NEW_ROWS_ONLY):
        new_rows.install()
    run_exp()


if __name__ == "__main__":
    main()
