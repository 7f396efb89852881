"""Run `toolgen-kit` as a user does, by default as if torch were not installed."""

import subprocess
import sys

WITHOUT_TRAIN_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "llamafactory", "peft", "safetensors"]))
"""


def kit(*arguments, prelude=WITHOUT_TRAIN_EXTRA, **options):
    program = f"{prelude}\nfrom toolgen_kit.cli.app import main; main()"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
    done = subprocess.run([sys.executable, "-c", program, *map(str, arguments)], text=True, check=False, **options)
    assert "Traceback" not in done.stdout, done.stdout
    return done.returncode, done.stdout
