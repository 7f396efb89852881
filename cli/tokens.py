"""`toolgen-kit tokens`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from toolgen_kit.cli.display import display
from toolgen_kit.cli.options import ModelOut, Template
from toolgen_kit.cli.startup import without_torch


def init(
    model: Annotated[str, Option(help="A model's folder or Hub name.")],
    out: ModelOut,
    tokens: Annotated[Path | None, Option(help="One tool token on each line.", exists=True, dir_okay=False)] = None,
    untie: Annotated[bool, Option("--untie", help="Give a tied model its own output head, for LoRA.")] = False,
    float32: Annotated[bool, Option("--float32", help="Load the new model as float32, for LoRA on a CPU.")] = False,
    random_rows: Annotated[bool, Option("--random-rows", help="Initialize the rows randomly, as a baseline.")] = False,
    compute_from: Annotated[
        Path | None, Option(metavar="DATA", help="Compute the head's rows from this data folder's descriptions.")
    ] = None,
    template: Template = None,
    chat_template: Annotated[
        Path | None, Option(help="A Jinja file to replace the model's chat template.", exists=True, dir_okay=False)
    ] = None,
    embedder: Annotated[str | None, Option(help="The embedder for computed rows and for later merges.")] = None,
) -> None:
    """Copy a model with tool tokens added."""
    from toolgen_kit.models.architectures import known_modules
    from toolgen_kit.models.loading import locate
    from toolgen_kit.tokens.checkpoint import init_tokens

    if known_modules(folder := locate(model)) and not compute_from:
        without_torch()  # only computed rows and uncommon architectures need torch
    result = init_tokens(
        folder,
        tokens or (),
        out,
        untie=untie,
        float32=float32,
        random_rows=random_rows,
        compute_from=compute_from,
        template=template,
        chat_template=chat_template,
        embedder=embedder,
        progress=display.progress,
    )
    display.say(f"Added {result.added:,} tokens; {out} has {result.rows:,} rows." if result else f"{out} is current.")
