"""The commands that use a ToolGen model: `retrieve` and `agent`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from toolgen_kit.cli.display import display
from toolgen_kit.cli.models import Template
from toolgen_kit.records.errors import UsageError

if TYPE_CHECKING:
    from toolgen_kit.inference.executors import Executor
    from toolgen_kit.inference.tool_model import ToolModel
    from toolgen_kit.records.answers import Move
    from toolgen_kit.records.queries import Question

Model = Annotated[str, Option(help="A model's folder or Hub name.")]
Query = Annotated[str | None, Argument(help="One query.")]
Queries = Annotated[Path | None, Option(help="A file of queries, or a data folder that has test queries.")]
Catalog = Annotated[Path | None, Option(help="A data folder or catalog.jsonl, if not the model's own.")]
Only = Annotated[Path | None, Option(metavar="FILE", help="Choose among these tools: a name or a token on each line.")]
Unconstrained = Annotated[bool, Option("--unconstrained", help="Let the model say anything, tool or not.")]


def retrieve(
    model: Model,
    query: Query = None,
    queries: Queries = None,
    k: Annotated[int, Option("--top", "-k", min=1, help="How many tools.")] = 5,
    only: Only = None,
    unconstrained: Unconstrained = False,
    catalog: Catalog = None,
    template: Template = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each query.")] = False,
) -> None:
    """Print the likeliest tools for a query, or for each of a file of them."""
    from toolgen_kit.records.catalog import full_name
    from toolgen_kit.records.files import json_line

    questions = _questions(query, queries)
    loaded = load_model(model, catalog, template)
    texts, subset = [question.query for question in questions], read_subset(only, loaded)
    found = loaded.retrieve(texts, k, only=subset, constrained=not unconstrained, progress=display.progress)
    display.close()
    for question, hits in zip(questions, found, strict=True):
        if as_json:
            tools = [
                {
                    "token": h.token,
                    "score": h.score,
                    "tool_name": h.tool and h.tool.tool_name,
                    "api_name": h.tool and h.tool.api_name,
                }
                for h in hits
            ]
            sys.stdout.buffer.write(json_line({"id": question.id, "query": question.query, "tools": tools}))
            continue
        if queries:
            display.say(question.query, "bold")
        for hit in hits:
            named = hit.tool and (hit.token if hit.token.startswith("<<") else f"{hit.token}  {full_name(hit.tool)}")
            display.say(f"{hit.score:7.4f}  {named or f'{hit.token!r} is not a tool'}")


def agent(
    model: Model,
    query: Query = None,
    queries: Queries = None,
    out: Annotated[Path | None, Option(help="The folder for ToolBench's answer files. A run into it resumes.")] = None,
    functions: Annotated[Path | None, Option(metavar="FILE.py", help="Call the Python functions of this file.")] = None,
    server: Annotated[str | None, Option(metavar="URL", help="Call this (Stable)ToolBench server.")] = None,
    replay: Annotated[list[Path] | None, Option(help="Take the observations from these answer files.")] = None,
    only: Only = None,
    max_steps: Annotated[int, Option(min=1, help="Stop after this many calls.")] = 16,
    retries: Annotated[int, Option(min=0, help="Tries at higher temperatures before giving up.")] = 3,
    max_tokens: Annotated[int, Option(min=1, help="The longest thought or input.")] = 512,
    max_observation: Annotated[int, Option(min=1, help="The characters of a result that the model sees.")] = 1024,
    timeout: Annotated[float, Option(min=0.01, help="Seconds to wait for the server.")] = 60,
    seed: Annotated[int, Option(help="For the retries.")] = 0,
    catalog: Catalog = None,
    template: Template = None,
    system_prompt: Annotated[str | None, Option(help="The system turn, if not the model's own.")] = None,
) -> None:
    """Solve a task with tools, or each of a file of them. A server's key goes in TOOLBENCH_KEY."""
    from toolgen_kit.inference.agent import Agent, Limits
    from toolgen_kit.inference.answering import answer_all

    questions, executor = _questions(query, queries), _executor(functions, server, replay, timeout)
    if queries and not out:
        raise UsageError("name the folder for the answers with --out")
    loaded, limits = (
        load_model(model, catalog, template, system_prompt),
        Limits(max_steps, retries, max_tokens, max_observation, seed),
    )
    solver = Agent(loaded, executor, only=read_subset(only, loaded), limits=limits)
    if out:
        count = answer_all(solver, questions, out, display.progress)
        display.say(
            f"Answered {count:,} of {len(questions):,} queries into {out}"
            + "; the others were there" * (count < len(questions))
            + "."
        )
        return
    attempt = solver.run(questions[0].query, _show)
    if attempt.answer is None:
        cause = "it reached the step limit" if len(attempt.moves) == max_steps else "the model's context is full"
        display.error(f"No answer: {'the model gave up' if attempt.final else cause}.")
        raise typer.Exit(1)
    display.say(attempt.answer, "bold green")


def load_model(model: str, catalog: Path | None, template: str | None, system_prompt: str | None = None) -> "ToolModel":
    from toolgen_kit.inference.tool_model import ToolModel

    loaded = ToolModel(model, catalog=catalog, template=template, system_prompt=system_prompt)
    if loaded.missing:
        display.error(f"warning: the model has no token for {len(loaded.missing):,} tools of the catalog")
    return loaded


def read_subset(path: Path | None, model: "ToolModel") -> set[str] | None:
    from toolgen_kit.records.catalog import read_subset

    return None if path is None else read_subset(path, model.tools.values())


def _questions(query: str | None, queries: Path | None) -> "list[Question]":
    from toolgen_kit.records.files import storable
    from toolgen_kit.records.queries import Question, read_questions

    if queries and query is None:
        return read_questions(queries)
    if queries or not (query and query.strip()):
        raise UsageError("give one query, or a file of them with --queries")
    return [Question("1", "queries", storable(query))]


def _executor(functions: Path | None, server: str | None, replay: list[Path] | None, timeout: float) -> "Executor":
    from toolgen_kit.inference.executors import Functions, Replay
    from toolgen_kit.inference.toolbench_server import ToolBenchServer

    if sum(map(bool, (functions, server, replay))) != 1:
        raise UsageError("say what carries out the calls, with one of --functions, --server and --replay")
    if functions:
        sys.path.insert(0, str(functions.resolve().parent))  # as Python does for a script
        return Functions.from_file(functions)
    return ToolBenchServer(server, timeout) if server else Replay(replay or ())


def _show(move: "Move") -> None:
    if move.thought:
        display.say(move.thought, "italic")
    if move.observation:
        display.say(f"  {move.function} {move.arguments}", "bold")
        display.say(f"  {move.observation}")
