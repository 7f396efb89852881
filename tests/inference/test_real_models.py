"""Whole round trips: with a model that the pipeline has just trained, behind a real backend, and with SmolLM2."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import httpx
import openai
import pytest
from chats import TOOLS, assistant, calls, result, user
from toolbench_files import ROOT

from toolgen_kit.converters.functioncall.convert import convert_functioncall
from toolgen_kit.evaluation.functioncall import evaluate, load_cases
from toolgen_kit.inference.endpoint import Endpoint
from toolgen_kit.inference.local import LocalModel
from toolgen_kit.serving.app import make_app
from toolgen_kit.serving.backend import Backend
from toolgen_kit.training.pipeline import load_pipeline
from toolgen_kit.training.run import run_pipeline

BIN = Path(sys.executable).parent
LESSONS = [
    [user("Rain in Oslo?"), calls("Oslo"), result("wet"), assistant("It rains there.")],
    [user("Hello"), assistant("Good day, 天.")],
]


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    """A tiny model learns the lessons by heart, so it recites them only if it is prompted as it was trained."""
    root = tmp_path_factory.mktemp("functioncall")
    (root / "rows.json").write_text(json.dumps([{"messages": lesson, "tools": TOOLS} for lesson in LESSONS]))
    settings = [f"model_name_or_path={tiny('qwen2')}", "template=chatml", "additional_target=embed_tokens,lm_head"]
    settings += ["cutoff_len=1024", "learning_rate=1e-2", "max_steps=200", "save_strategy='no'", "logging_steps=50"]
    with chdir(root):
        convert_functioncall(["rows.json"], augment="none", out=Path("data"))
        run_pipeline(load_pipeline(ROOT / "recipes" / "smollm2-135m-cpu-functioncall", settings))
    return root


@pytest.fixture(scope="module")
def merged(trained):
    return trained / "saves/smollm2-135m-cpu-functioncall/merged"


@contextmanager
def running(*command, **environment):
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def connect(url):
    return openai.OpenAI(base_url=url, api_key="key", max_retries=0, timeout=120)


def round_trip(client, *history, **first):
    messages = [*history, user("Rain in Oslo?")]
    [choice] = client.chat.completions.create(model="m", messages=messages, tools=TOOLS, **first).choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    assert json.loads(call.function.arguments) == {"city": "Oslo"}
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "wet"}]
    chunks = client.chat.completions.create(model="m", messages=messages, tools=TOOLS, stream=True, max_tokens=30)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def test_the_serve_command_gives_the_merged_models_calls(merged):
    with running(BIN / "toolgen-kit", "serve", "--model", merged, "--port", "0", TOOLGEN_API_KEY="key") as server:
        url = server.stdout.readline().split()[-1]
        assert url.startswith("http://127.0.0.1:")
        with ThreadPoolExecutor(3) as pool:
            trips = [
                pool.submit(round_trip, connect(url), tool_choice=choice) for choice in ("auto", "required", "auto")
            ]
        assert [trip.result() for trip in trips] == ["It rains there."] * 3
        assert httpx.get(f"{url}/models").status_code == 401


def test_in_front_of_llamafactorys_own_server(merged, host):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    command = [BIN / "llamafactory-cli", "api", "--model_name_or_path", merged, "--template", "chatml"]
    with running(*command, API_HOST="127.0.0.1", API_PORT=port, LLAMAFACTORY_VERBOSITY="ERROR") as backend:
        while backend.poll() is None:
            with suppress(httpx.ConnectError):
                httpx.get(f"http://127.0.0.1:{port}/v1/models")
                break
            time.sleep(0.2)
        client = connect(host(make_app(Backend(Endpoint(f"http://127.0.0.1:{port}/v1")))) + "/v1")
        assert round_trip(client) == "It rains there."


def test_eval_scores_the_lessons_as_right_locally_and_over_http(trained, merged, host):
    model, sets = LocalModel(merged), load_cases([trained / "data/functioncall.jsonl"])
    local, remote = (evaluate(subject, sets) for subject in (model, Endpoint(host(make_app(model)))))
    [scores] = local.values()
    assert (scores.need_call, scores.right_arguments, scores.need_none, scores.rightly_not_calling) == (1, 1, 2, 1)
    assert local == remote


def test_stops_limits_and_usage_of_a_local_model(merged, host):
    model = LocalModel(merged)
    client = connect(host(make_app(model)) + "/v1")

    def ask(text="Hello", **more):
        answer = client.chat.completions.create(model="m", messages=[user(text)], tools=TOOLS, **more)
        return answer.choices[0].message.content, answer.choices[0].finish_reason, answer.usage.completion_tokens

    assert ask() == ("Good day, 天.", "stop", len(model.encoder.reply_start("Good day, 天.")) + 1)
    assert ask(stop=["y, 天", "never"])[:2] == ("Good da", "stop")
    assert ask("Rain in Oslo?", max_tokens=9) == ("", "length", 9)
    with pytest.raises(openai.BadRequestError) as caught:
        ask("天" * 20_000)
    assert caught.value.code == "context_length_exceeded"


def test_smollm2_makes_a_named_call_and_a_client_that_leaves_frees_it(host):
    client = connect(host(make_app(LocalModel("HuggingFaceTB/SmolLM2-135M-Instruct"))) + "/v1")
    endless = {"messages": [user("Count from 1 to 5000: 1, 2, 3,")], "max_tokens": 8000}
    with client.chat.completions.create(model="m", stream=True, **endless) as stream:
        next(chunk for chunk in stream if chunk.choices[0].delta.content)
    example = [user("Rain in Rome?"), calls("Rome"), result("dry"), assistant("It is dry in Rome.")]  # it is untuned
    assert "wet" in round_trip(client, *example, tool_choice={"type": "function", "function": {"name": "weather"}})
