"""Time `convert functioncall` and `serve` against the usual alternatives, in one run.

python -m benchmarks.functioncall FUNCTIONCALL_DIR MERGED_MODEL DATA_DIR WORK_DIR
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from toolgen_kit.benchmarks.timing import KIT, compare
from toolgen_kit.evaluation.functioncall import load_cases
from toolgen_kit.inference.endpoint import Endpoint
from toolgen_kit.inference.service import complete
from toolgen_kit.serving.backend import Backend
from toolgen_kit.storage.api_errors import ApiError

GLAIVE_ROWS, REQUESTS, PORT = 113_000, 60, "8765"
MARKERS = {"human": "USER", "gpt": "ASSISTANT", "function_call": "ASSISTANT", "observation": "FUNCTION RESPONSE"}


def raw_row(row: dict[str, Any], mark: str) -> dict[str, str]:
    """Turn a row in LLaMA-Factory's layout into raw glaive. `mark` makes its text and schemas unique."""
    functions = [f | {"parameters": (f["parameters"] or {}) | {"title": mark}} for f in json.loads(row["tools"])]
    chat = []
    for turn in row["conversations"]:
        text = turn["value"] + mark if turn["from"] == "human" else turn["value"]
        if turn["from"] == "function_call":
            call = json.loads(text)
            text = f"""<functioncall> {{"name": "{call["name"]}", "arguments": '{json.dumps(call["arguments"])}'}}"""
        speaker = MARKERS[turn["from"]]
        chat.append(f"{speaker}: {text} <|endoftext|>" if speaker == "ASSISTANT" else f"{speaker}: {text}")
    system = "SYSTEM: You are a helpful assistant.\n" + "\n\n".join(json.dumps(f, indent=4) for f in functions)
    return {"system": system, "chat": "\n\n\n".join(chat)}


def convert(files: Path) -> None:
    rows = json.loads((files / "glaive_toolcall_en_demo.json").read_bytes())
    for size in (len(rows), GLAIVE_ROWS):
        with Path("glaive.json").open("w") as stream:
            for number in range(size):
                stream.write(",\n" if number else "[")
                stream.write(json.dumps(raw_row(rows[number % len(rows)], f" ({number})")))
            stream.write("]")
        kit: list[str | Path] = ["convert", "functioncall", "glaive.json", "--augment=none", "--out=data"]
        compare(f"convert, {size:,} rows", kit, ["glaive", "glaive.json", "plain.jsonl"])


@contextmanager
def served(*command: str | Path) -> Iterator[Endpoint]:
    environment = os.environ | {"API_HOST": "127.0.0.1", "API_PORT": PORT}
    with Path("log.txt").open("a") as log, subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server:
        try:
            while True:
                try:
                    endpoint = Endpoint(f"http://127.0.0.1:{PORT}")
                    break
                except ApiError:
                    if server.poll() is not None:
                        raise
                    time.sleep(1)
            yield endpoint
        finally:
            server.terminate()


def serve(model: Path, data: Path) -> None:
    """Both servers get the same prompts, one at a time. Loading the model is not timed."""
    [cases] = load_cases([data], limit=REQUESTS).values()
    requests = [case.request | {"max_tokens": 128} for case in cases]
    results = []
    for command in (
        [KIT, "serve", f"--model={model}", f"--port={PORT}"],
        [str(Path(KIT).with_name("llamafactory-cli")), "api", "--model_name_or_path", str(model), "--template=smollm2"],
    ):
        with served(*command) as endpoint:
            start = time.perf_counter()
            replies = [ask(endpoint, request, command[0] == KIT) for request in requests]
            results.append((time.perf_counter() - start, replies))
    (ours, our_replies), (theirs, their_replies) = results
    same = sum(a == b for a, b in zip(our_replies, their_replies, strict=True))
    print(f"| serve, {same} of {REQUESTS} replies equal | {ours:.1f} s | {theirs:.1f} s | {theirs / ours:.1f}x |")


def ask(endpoint: Endpoint, request: dict[str, Any], takes_tools: bool) -> object:
    try:
        if not takes_tools:
            answer = complete(Backend(endpoint), request)
            return answer.content, answer.calls
        message = endpoint.complete(request).choices[0].message
    except ApiError as error:
        return error.code
    return message and (message.text(), message.reply().calls)


def main(files: Path, model: Path, data: Path, work: Path) -> None:
    work.mkdir(parents=True)
    os.chdir(work)
    convert(files)
    serve(model, data)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
