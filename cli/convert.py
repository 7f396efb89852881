"""The `convert` commands."""

import sys
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from toolgen_kit.cli.display import counted, display
from toolgen_kit.storage.errors import UsageError

if TYPE_CHECKING:
    from toolgen_kit.records.report import Report

convert = typer.Typer(help="Turn source files into a data folder.", no_args_is_help=True)
Out = Annotated[Path, Option(help="The data folder to write.")]
Redact = Annotated[bool, Option("--redact-keys/--keep-keys", help="Replace API keys, and passwords in URLs.")]
TestPaths = Annotated[list[Path] | None, Option(help="Queries to score on, which are kept out of training.")]
ChatPaths = Annotated[list[Path] | None, Option(help="Ordinary conversations, for a recipe to mix in.")]
IndexingName = Annotated[str, Option(help="How tools are named: atomic, semantic, numeric or hierarchical.")]
SystemPrompt = Annotated[str | None, Option(help="The system turn of agent records.")]
GiveUps = Annotated[bool, Option("--give-ups/--no-give-ups", help="Keep trajectories that end by giving up.")]
HeldOut = Annotated[float, Option(metavar="SHARE", help="Keep this share out of training, such as 0.05.")]
Wordings = Annotated[int, Option(help="Memorize each tool in up to this many wordings.")]
QueryColumn = Annotated[list[str] | None, Option(metavar="NAME", help="The query's column. Several are joined.")]
ToolColumn = Annotated[list[str] | None, Option(metavar="NAME", help="The column of a query's relevant tools.")]
RelevanceColumn = Annotated[list[str] | None, Option(metavar="NAME", help="The column that marks negatives, or none.")]
SplitColumn = Annotated[list[str] | None, Option(metavar="NAME", help="The column that says train or test, or none.")]
Seed = Annotated[int, Option(help="Decides the wordings and the held-out queries.")]


@convert.command()
def toolbench(
    context: typer.Context,
    tools: Annotated[list[Path], Option(help="Tool files, such as toolenv/tools.")],
    out: Out,
    queries: Annotated[list[Path] | None, Option(help="Training queries: JSON, or the retriever's TSV.")] = None,
    answers: Annotated[list[Path] | None, Option(help="Answer files or ToolLLaMA records.")] = None,
    test_queries: TestPaths = None,
    chat: ChatPaths = None,
    indexing: IndexingName = "atomic",
    system_prompt: SystemPrompt = None,
    keep_give_ups: GiveUps = True,
    held_out: HeldOut = 0,
    wordings: Wordings = 1,
    seed: Seed = 0,
    redact_keys: Redact = True,
) -> None:
    """Convert ToolBench's files. Each path is a file or a folder, and can be repeated."""
    from toolgen_kit.converters.toolbench.convert import convert_toolbench

    _summarize(convert_toolbench(**_arguments(context)), out)


@convert.command()
def catalog(
    context: typer.Context,
    out: Out,
    tools: Annotated[list[Path] | None, Option(help="Tool lists (MCP, OpenAI...), OpenAPI, tables or BEIR.")] = None,
    mcp: Annotated[Path | None, Option(metavar="mcp.json", help="List the tools of this file's MCP servers.")] = None,
    more_tools: Annotated[list[Path] | None, Argument(hidden=True)] = None,
    queries: Annotated[list[Path] | None, Option(help="CSV, TSV, xlsx, JSON Lines or a BEIR folder.")] = None,
    logs: Annotated[list[Path] | None, Option(help="Conversations with tool calls, in any common layout.")] = None,
    answers: Annotated[list[Path] | None, Option(help="What `toolgen-kit agent --out` wrote.")] = None,
    test_queries: TestPaths = None,
    chat: ChatPaths = None,
    query_column: QueryColumn = None,
    tool_column: ToolColumn = None,
    relevance_column: RelevanceColumn = None,
    split_column: SplitColumn = None,
    indexing: IndexingName = "atomic",
    system_prompt: SystemPrompt = None,
    keep_give_ups: GiveUps = True,
    held_out: HeldOut = 0,
    wordings: Wordings = 1,
    seed: Seed = 0,
    redact_keys: Redact = True,
    timeout: Annotated[float, Option(min=0.01, help="Seconds to wait for an MCP server.")] = 60,
) -> None:
    """Convert your own tools, queries and logs. Each path is a file or a folder, and can be repeated."""
    from toolgen_kit.converters.catalogs.convert import convert_catalog

    _require_only_tools(more_tools or [])
    arguments = _arguments(context)
    arguments["tools"] = (tools or []) + arguments.pop("more_tools", [])
    _summarize(convert_catalog(**arguments), out)


@convert.command()
def functioncall(
    paths: Annotated[list[Path], Argument(help="Files, folders, or names of datasets on the Hub.")],
    out: Out,
    tools: Annotated[list[Path] | None, Option(help="Tool lists, for rows that call functions but list none.")] = None,
    held_out: HeldOut = 0,
    augment: Annotated[
        list[str] | None,
        Option(
            metavar="KIND[=SHARE]",
            help="Make up records that teach judgement: no-function, distractors, parallel (these three by default), "
            "missing-argument, renamed, all or none. Can be repeated.",
        ),
    ] = None,
    seed: Annotated[int, Option(help="Decides the held-out and the made-up records.")] = 0,
    redact_keys: Redact = True,
) -> None:
    """Convert conversations in any common layout, and ToolBench's trajectories, to <functioncall> records."""
    from toolgen_kit.converters.functioncall.augment.shares import DEFAULT_KINDS
    from toolgen_kit.converters.functioncall.convert import convert_functioncall

    report = convert_functioncall(
        paths,
        out=out,
        tools=tools or (),
        held_out=held_out,
        augment=augment or DEFAULT_KINDS,
        seed=seed,
        redact_keys=redact_keys,
        progress=display.progress,
    )
    _summarize(report, out)


def _arguments(context: typer.Context) -> dict[str, Any]:
    """Return a command's options as its converter's keyword arguments, which have the same names."""
    given = {name: value for name, value in context.params.items() if value is not None}
    return given | {"progress": display.progress}


def _require_only_tools(loose: list[Path]) -> None:
    """Allow several paths after `--tools`, as a shell wildcard gives, but not after another option."""
    option = ""
    for before, argument in pairwise(sys.argv):
        option = before.partition("=")[0] if before.startswith("--") else option
        is_value = before.startswith("--") and "=" not in before
        if not is_value and Path(argument) in loose and option != "--tools":
            raise UsageError(f"{argument} needs an option of its own before it, such as {option} {argument}")


def _summarize(report: "Report", out: Path) -> None:
    display.report(report)
    tokens = f" and {report.tokens:,} tokens" if report.tokens else ""
    held_out = f", and {report.held_out:,} held out," if report.held_out else ""
    display.say(f"Wrote {counted(report.records)} records{tokens}{held_out} to {out}. Rejects are in rejected.jsonl.")
    if report.augmented:
        display.say(f"Marked as augmented: {counted(report.augmented)}.")
    if report.test_queries:
        display.say(f"Kept apart as test queries: {counted(report.test_queries)}.")
