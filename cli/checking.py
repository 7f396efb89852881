"""The commands that look at data: `validate`, `schema` and `show`."""

import json
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from toolgen_kit.cli.display import display, turn_spans
from toolgen_kit.records.errors import UsageError


class Format(StrEnum):
    text = "text"
    json = "json"
    github = "github"


def validate(
    arguments: Annotated[
        list[str],
        Argument(metavar="PATH... [KEY=VALUE]...", help="Record files, data folders, dataset_info.json or recipes."),
    ],
    tokens: Annotated[Path | None, Option(help="The token list, if not the tokens.txt beside each file.")] = None,
    test_queries: Annotated[list[Path] | None, Option(help="Queries that must not occur in training.")] = None,
    form: Annotated[Format, Option("--format", help="github prints annotations for GitHub Actions.")] = Format.text,
    max_repeats: Annotated[int, Option(min=0, help="Findings to print for each file and rule; 0 for all.")] = 10,
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
) -> None:
    """Check records, registries and recipes, alone and against each other."""
    from toolgen_kit.validate.check import Validation
    from toolgen_kit.validate.findings import Cap

    overrides = [argument for argument in arguments if "=" in argument and not Path(argument).exists()]
    paths = [Path(argument) for argument in arguments if argument not in overrides]
    validation, cap = Validation(paths, tokens, display.progress, test_queries or (), overrides), Cap(max_repeats)
    shown = []
    for finding in cap.apply(validation.findings()):
        if form is Format.json:
            shown.append(finding.as_json())
        else:
            display.say(finding.as_annotation() if form is Format.github else finding.as_text())
    faults, warnings = cap.total(warnings=False), cap.total(warnings=True)
    if form is Format.json:
        counts = {"records": validation.records, "files": validation.files, "faults": faults, "warnings": warnings}
        more = [{"file": str(path), "rule": rule, "count": count} for path, rule, count in cap.held_back()]
        display.close()
        print(json.dumps({"format_version": 1, **counts, "findings": shown, "not_shown": more}, indent=2))
    else:
        for path, rule, count in cap.held_back():
            display.say(f"And {count:,} more [{rule}] in {str(path)!r}; --max-repeats 0 prints them all.")
        summary = f"Checked {validation.records:,} records in {validation.files:,} files. Faults: {faults:,}."
        display.say(summary + f" Warnings: {warnings:,}." * bool(warnings), "red" if faults else "green")
    raise typer.Exit(1 if faults or (strict and warnings) else 0)


def schema(
    name: Annotated[str, Argument(help="Such as record or catalog. A wrong one lists them all.")],
) -> None:
    """Print a JSON Schema, for any other validator."""
    from toolgen_kit.validate.schema import load_schema

    print(json.dumps(load_schema(name), indent=2))


def show(
    path: Annotated[Path, Argument(help="A file of records; with --html, also a data folder.", exists=True)],
    recipe: Annotated[Path | None, Option(help="Go by this recipe's tokenizer and length limit.")] = None,
    line: Annotated[int, Option(min=1, help="Start at this line.")] = 1,
    limit: Annotated[int, Option(min=1, help="How many records.")] = 3,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write a page with counts, lengths and samples.")] = None,
) -> None:
    """Print records, with what is trained in double brackets."""
    if html:
        from toolgen_kit.overview.page import write_page

        if line != 1:
            raise UsageError("the page draws its samples from the whole file; leave out --line")
        write_page(path, html, recipe=recipe, samples=limit, progress=display.progress)
        display.say(f"Wrote {html}.")
        return
    if path.is_dir():
        raise UsageError(f"{path} is a folder; name a file of records in it, or add --html FILE")
    if recipe:
        from toolgen_kit.training.preview import preview
        from toolgen_kit.training.recipe import load_recipe

        settings = load_recipe(recipe)
        records = ((at, f" ({change})" if change else "", spans) for at, change, spans in preview(path, settings, line))
    else:
        from toolgen_kit.records.dialogue import read_records

        records = ((at, "", turn_spans(record)) for at, record in read_records(path, line))
    shown = list(islice(records, limit))
    if not shown:
        raise UsageError(f"{path} has no record at or after line {line}")
    for at, note, spans in shown:
        display.say(f"{path}:{at}{note}", "bold")
        display.spans(spans)
