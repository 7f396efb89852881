"""The `toolgen-kit` command. Each subcommand imports its own work, so that the others start quickly."""

import gc
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from toolgen_kit.cli import checking, converting, models, scoring, sharing, using
from toolgen_kit.cli.display import display
from toolgen_kit.records.errors import DataError, UsageError

app = typer.Typer(
    help="Datasets and LLaMA-Factory recipes that teach open models to use tools.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
tokens = typer.Typer(help="Register tools as tokens of a model.", no_args_is_help=True)
app.add_typer(converting.convert, name="convert")
app.add_typer(tokens, name="tokens")

Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings that replace the recipe's.")]
Stock = Annotated[bool, Option("--stock", help="Train with llamafactory-cli as it is: the same result, slower.")]
NewRows = Annotated[bool, Option("--new-rows-only", help="Under LoRA, train no rows but the tool tokens'.")]
_EXTRAS = dict.fromkeys(["llamafactory", "ml_dtypes", "peft", "safetensors", "torch", "transformers"], "train")
_EXTRAS |= dict.fromkeys(["starlette", "uvicorn"], "serve")


@app.command()
def new(folder: Annotated[Path, Argument(help="Where the workspace goes.")]) -> None:
    """Start a workspace with the recipes and the sample."""
    from toolgen_kit.training.workspace import new_workspace

    display.say(f"Copied {new_workspace(folder)} files. In {folder}, try:")
    display.say(
        "  toolgen-kit convert toolbench --tools examples/sample/tools --queries examples/sample/queries.json "
        "--answers examples/sample/answers --out data\n"
        "  toolgen-kit run recipes/smollm2-135m-cpu"
    )


@tokens.command()
def init(
    model: Annotated[str, Option(help="A model's folder or Hub name.")],
    tokens: Annotated[Path, Option(help="One token on each line.", exists=True, dir_okay=False)],
    out: Annotated[Path, Option(help="The model folder to write.")],
    untie: Annotated[bool, Option("--untie", help="Give a tied model its own output head, for LoRA.")] = False,
    float32: Annotated[bool, Option("--float32", help="Have the model load as float32, for LoRA on a CPU.")] = False,
    random_rows: Annotated[bool, Option("--random-rows", help="Start the rows at random, for a comparison.")] = False,
) -> None:
    """Copy a model with the tokens added, each row the mean of its words' rows."""
    from toolgen_kit.records.toolgen import read_tokens
    from toolgen_kit.tokens.architectures import known_modules
    from toolgen_kit.tokens.checkpoint import init_tokens
    from toolgen_kit.tokens.source import locate

    if known_modules(folder := locate(model)):
        _without_torch()
    result = init_tokens(str(folder), read_tokens(tokens), out, untie=untie, float32=float32, random_rows=random_rows)
    display.say(f"Added {result.added:,} tokens; {out} has {result.rows:,} rows." if result else f"{out} is current.")


@app.command()
def pack(recipe: Annotated[Path, Argument(help="A training recipe.")], overrides: Overrides = None) -> None:
    """Tokenize a recipe's records with their masks, for `llamafactory-cli train`."""
    _without_torch()
    from toolgen_kit.training.pack import pack as pack_recipe
    from toolgen_kit.training.recipe import load_recipe

    settings = load_recipe(recipe, overrides or ())
    report = pack_recipe(settings, display.progress)
    display.say(f"{settings['tokenized_path']}: {report.summary()}")


@app.command()
def train(
    recipe: Annotated[Path, Argument(help="A training recipe.")],
    overrides: Overrides = None,
    stock: Stock = False,
    new_rows_only: NewRows = False,
) -> None:
    """Pack and train one stage, with LLaMA-Factory's trainer under the kit's speed patch."""
    from toolgen_kit.training.launch import Method
    from toolgen_kit.training.pipeline import load_step
    from toolgen_kit.training.run import train

    step = load_step(recipe, overrides or ())
    train(step, lambda message: display.say(message, "bold"), display.progress, Method(stock, new_rows_only))


@app.command()
def run(
    pipeline: Annotated[Path, Argument(help="A folder of numbered recipes.")],
    overrides: Overrides = None,
    until: Annotated[str | None, Option(metavar="STEP", help="Stop after this step.")] = None,
    stock: Stock = False,
    new_rows_only: NewRows = False,
) -> None:
    """Run token init, each stage and the merges, as far as they are not done.

    KEY=VALUE changes all stages, and STEP.KEY=VALUE one step, as in agent.learning_rate=1e-5.
    """
    from toolgen_kit.training.launch import Method
    from toolgen_kit.training.pipeline import load_pipeline
    from toolgen_kit.training.run import run_pipeline

    steps = load_pipeline(pipeline, overrides or (), until)
    run_pipeline(steps, lambda message: display.say(message, "bold"), display.progress, Method(stock, new_rows_only))


for command in (
    checking.validate,
    checking.schema,
    checking.show,
    sharing.export,
    sharing.push,
    sharing.pull,
    using.retrieve,
    using.agent,
    models.serve,
):
    app.command()(command)
for score in (scoring.retrieval, scoring.agent):
    models.evaluate.command()(score)
app.add_typer(models.evaluate, name="eval")


def _without_torch() -> None:
    """transformers takes four seconds to import torch if it can find it, even for a tokenizer."""
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]


def main() -> None:
    """Exit with 1 if the data has faults and 2 if the call is wrong, and show no traceback for either."""
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if sys.stderr.isatty() else "1")
    os.environ.setdefault("LLAMAFACTORY_VERBOSITY", "WARNING")
    gc.set_threshold(50_000)  # records make few cycles, and each collection walks the whole catalog or vocabulary
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that half-built files are cleared
    try:
        app()
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        display.error(
            f"error: this command needs {error.name}; install toolgen-kit with its `{_EXTRAS[error.name]}` extra"
        )
        sys.exit(2)
    except (DataError, UsageError, OSError) as error:
        display.error(f"error: {error}")
        sys.exit(1 if isinstance(error, DataError) else 2)
    finally:
        display.close()
