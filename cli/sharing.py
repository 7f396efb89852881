"""The commands that take data elsewhere: `export`, `push` and `pull`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from toolgen_kit.cli.display import counted, display
from toolgen_kit.records.errors import UsageError

Data = Annotated[Path, Argument(help="A data folder.")]


class Trainer(StrEnum):
    fastchat = "fastchat"
    llamafactory = "llamafactory"
    toolgen = "toolgen"


def export(
    data: Data,
    trainer: Annotated[Trainer, Option("--for", help="Whose loader will read it.")],
    out: Annotated[Path | None, Option(help="Where to write. For llamafactory, the data folder by default.")] = None,
    inline_history: Annotated[
        bool, Option("--inline-history", help="For fastchat: keep masked replies, as text of the user's turn.")
    ] = False,
) -> None:
    """Write records for another trainer's own loader, so that it trains no turn that is masked."""
    from toolgen_kit.converters.exports import fastchat, llamafactory, toolgen

    out = out or data
    if inline_history and trainer is not Trainer.fastchat:
        raise UsageError(f"{trainer} keeps masked replies as they are; leave out --inline-history")
    if trainer is Trainer.llamafactory:
        rows = counted(llamafactory.export_llamafactory(data, out))
        display.say(f"Wrote {rows} rows to {out}. Train them with `mask_history: true`.")
    elif trainer is Trainer.toolgen:
        display.say(f"Wrote {counted(toolgen.export_toolgen(data, out))} rows to {out}.")
    else:
        result = fastchat.export_fastchat(data, out, inline_history=inline_history)
        display.say(f"Wrote {counted(result.rows)} rows, with {result.targets:,} targets, to {out}.")
        if result.left_out:
            display.say(f"Targets left out: {counted(result.left_out)}. See {fastchat.LEFT_OUT}.", "yellow")
        if fastchat.MASKED in result.left_out:
            display.say("FastChat has no masks. --inline-history keeps those targets, in a changed context.")


def push(
    data: Data,
    repo: Annotated[str, Argument(metavar="REPO_ID", help="The dataset on the Hub, as owner/name.")],
    public: Annotated[bool, Option("--public/--private", help="Who can see it.")] = False,
    source: Annotated[list[str] | None, Option(help="A name or URL to credit on the card; repeatable.")] = None,
    license_id: Annotated[str | None, Option("--license", help="The Hub's identifier, such as apache-2.0.")] = None,
    allow_keys: Annotated[bool, Option("--allow-keys", help="Send strings that look like API keys.")] = False,
    dry_run: Annotated[Path | None, Option(metavar="DIR", help="Write the files there, and send nothing.")] = None,
) -> None:
    """Validate a data folder, and send it to the Hub in one commit."""
    _quiet_client()
    from toolgen_kit.hub.push import push

    pushed = push(
        data,
        repo,
        public=public,
        sources=source or (),
        license_id=license_id,
        allow_keys=allow_keys,
        dry_run=dry_run,
        progress=display.progress,
    )
    if pushed.url is None:
        display.say(f"Wrote the {len(pushed.sent)} files of {repo}, and sent nothing.")
    else:
        changes = f"sent {len(pushed.sent)} files and removed {len(pushed.removed)}"
        state = changes if pushed.sent or pushed.removed else "is up to date"
        display.say(f"{pushed.url} ({'private' if pushed.is_private else 'public'}): {state}.")


def pull(
    repo: Annotated[str, Argument(metavar="REPO_ID", help="A pushed dataset, or ToolGen's published one.")],
    out: Annotated[Path, Option(help="The folder to write.")],
    revision: Annotated[str | None, Option(help="A branch, a tag or a commit.")] = None,
) -> None:
    """Fetch a dataset from the Hub, as a folder that the recipes train on."""
    _quiet_client()
    from toolgen_kit.hub.pull import pull

    rows = pull(repo, out, revision=revision, progress=display.progress)
    display.say(f"Wrote {', '.join(f'{name} ({count:,})' for name, count in rows.items())} to {out}.")


def _quiet_client() -> None:
    """When it tries a transfer again it logs the URL, whose signature is as good as a token."""
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
