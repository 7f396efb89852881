"""The commands that use a model: `serve` and `eval`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from toolgen_kit.cli.display import display
from toolgen_kit.records.errors import UsageError

evaluate = typer.Typer(help="Score a model.", no_args_is_help=True)
Template = Annotated[str | None, Option(help="LLaMA-Factory's template, if not the one that the model names.")]


def serve(
    model: Annotated[str | None, Option(help="A model's folder or Hub name; with --backend, its name there.")] = None,
    backend: Annotated[str | None, Option(metavar="URL", help="An OpenAI-compatible server that runs it.")] = None,
    template: Template = None,
    host: Annotated[str, Option(help="Any but a loopback address needs an API key.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    api_key: Annotated[str | None, Option(envvar="TOOLGEN_API_KEY", help="What clients must send.")] = None,
    max_body: Annotated[int, Option(min=1, metavar="MIB", help="The largest request, in MiB.")] = 8,
) -> None:
    """Serve a function-calling model to OpenAI's clients. A backend's own key goes in TOOLGEN_BACKEND_KEY."""
    from toolgen_kit.inference import server
    from toolgen_kit.inference.backend import Backend
    from toolgen_kit.inference.endpoint import Endpoint
    from toolgen_kit.inference.engine import Engine

    _require_one(model, template, "--backend", backend)
    with server.listen(host, port, api_key) as listener:
        engine: Engine
        if backend:
            engine = Backend(Endpoint(backend, model, os.environ.get("TOOLGEN_BACKEND_KEY")))
        else:
            from toolgen_kit.inference.local import LocalModel

            engine = LocalModel(str(model), template)
        shown = f"[{host}]" if ":" in host else host
        display.say(f"Serving {engine.name} at http://{shown}:{listener.getsockname()[1]}/v1", "bold")
        server.serve(engine, listener, api_key, max_body << 20)


@evaluate.command()
def functioncall(
    model: Annotated[str | None, Option(help="A model's folder or Hub name; with --endpoint, its name there.")] = None,
    endpoint: Annotated[str | None, Option(metavar="URL", help="An OpenAI-compatible server that takes tools.")] = None,
    data: Annotated[list[Path] | None, Option(help="A data folder with held-out records, or a record file.")] = None,
    bfcl: Annotated[list[Path] | None, Option(help="BFCL's data folder, or one of its question files.")] = None,
    scenarios: Annotated[bool, Option("--scenarios", help="The ten scenarios; the default set.")] = False,
    limit: Annotated[int | None, Option(min=1, help="Draw this many cases from each set.")] = None,
    max_tokens: Annotated[int, Option(min=1, help="The longest reply.")] = 512,
    workers: Annotated[int, Option(min=1, help="Requests to an endpoint at a time.")] = 4,
    template: Template = None,
    api_key: Annotated[str | None, Option(envvar="TOOLGEN_API_KEY", help="The endpoint's key.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with each case's reply and verdict.")] = False,
) -> None:
    """Score calls: well-formed, right function, right arguments, and rightly not calling."""
    from toolgen_kit.evaluation.functioncall import SCENARIOS, evaluate, load_cases
    from toolgen_kit.inference.endpoint import Endpoint
    from toolgen_kit.inference.engine import Engine
    from toolgen_kit.records.files import json_document

    _require_one(model, template, "--endpoint", endpoint)
    sets = load_cases(data or (), bfcl or (), scenarios=scenarios, limit=limit)
    subject: Engine | Endpoint
    if endpoint:
        subject = Endpoint(endpoint, model, api_key)
    else:
        from toolgen_kit.inference.local import LocalModel

        subject = LocalModel(str(model), template)
    scores = evaluate(subject, sets, max_tokens=max_tokens, workers=workers, progress=display.progress)
    if as_json:
        sys.stdout.buffer.write(json_document(scores))
        return
    display.scores(scores)
    if SCENARIOS in scores:
        results = scores[SCENARIOS].results
        display.say(f"\nScenarios passed: {sum(r.verdict == 'right' for r in results)} of {len(results)}", "bold")
        for result in results:
            display.say(f"  {result.id}: {result.verdict}", "green" if result.verdict == "right" else "red")


def _require_one(model: str | None, template: str | None, option: str, url: str | None) -> None:
    if not (model or url):
        raise UsageError(f"give --model DIR, or {option} URL")
    if url and template:
        raise UsageError(f"with {option}, that server applies the template; leave out --template")
