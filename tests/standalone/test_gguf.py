"""Exports in a real llama-server, on a loopback port."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import torch
from command import kit
from final_models import as_trained, merged, random_requests, save_model, trained_turns
from llamafactory.train.tuner import export_model
from openai import OpenAI
from small_catalog import files
from toolbench_files import ROOT, SAMPLE
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.testing import CliRunner

from toolgen_kit.cli.app import app
from toolgen_kit.converters.toolbench.convert import convert_toolbench
from toolgen_kit.inference.tool_model import ToolModel
from toolgen_kit.models.encoder import Encoder
from toolgen_kit.records.dialogue import read_records
from toolgen_kit.records.model import Call, Conversation, Function, Message
from toolgen_kit.records.openai import write_chat
from toolgen_kit.standalone.gguf_export import export_gguf
from toolgen_kit.storage.errors import DataError, UsageError

SOURCE = os.environ.get("LLAMA_CPP_DIR")
needs_llama_cpp = pytest.mark.skipif(
    not (SOURCE and shutil.which("llama-server")),
    reason="put llama-server on the PATH and set LLAMA_CPP_DIR; see docs/development.md",
)
HERMES = ROOT / "recipes/smollm2-135m-cpu-hermes/hermes.jinja"
WEATHER = {
    "name": "get_weather",
    "description": "Get the weather.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


@contextmanager
def llama_server(export, *options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "--model", export / "model.gguf", "--host", "127.0.0.1", "--port", str(port)]
    command += [
        "--threads",
        "1",
        "--ctx-size",
        "2048",
        "--parallel",
        "1",
        "--cache-ram",
        "0",
        "--log-disable",
        *options,
    ]
    with subprocess.Popen(command) as server, httpx.Client(base_url=f"http://127.0.0.1:{port}") as client:
        try:
            while not is_ready(client):
                assert server.poll() is None
                time.sleep(0.05)
            yield client
        finally:
            server.kill()


def is_ready(client):
    with suppress(httpx.TransportError):
        return client.get("/health").is_success


def post(client, path, **body):
    response = client.post(path, json=body)
    assert response.is_success, response.text
    return response.json()


def prompt_ids(client, request):
    prompt = post(client, "/apply-template", **request)["prompt"]
    return post(client, "/tokenize", content=prompt, add_special=True)["tokens"]


def ask(client, query):
    [choice] = post(client, "/v1/chat/completions", messages=[{"role": "user", "content": query}])["choices"]
    assert choice["finish_reason"] == "stop"
    return choice["message"]["content"].strip()


def agreement(client, model, data):
    """The share of queries for which the server's reply is the kit's best tool."""
    queries = [record.conversations[0].content for _, record in read_records(data / "retrieval.jsonl")][::3]
    expected = [hits[0].token for hits in ToolModel(model, tokens_only=True).retrieve(queries, 1)]
    assert len(set(expected)) >= 5
    return sum(ask(client, query) == token for query, token in zip(queries, expected, strict=True)) / len(queries)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    out = tmp_path_factory.mktemp("gguf") / "data"
    convert_toolbench(tools=[SAMPLE / "tools"], queries=[SAMPLE / "queries.json"], out=out)
    return out


@needs_llama_cpp
def test_a_sentencepiece_model_of_the_last_release_gets_its_ids_and_names_the_same_tools(tiny, data, tmp_path):
    base = save_model(tmp_path / "base", tiny("mistral"), "mistral", rope_theta=500.0)
    trained, old = as_trained(base, tmp_path / "trained", "mistral", data), tmp_path / "old"
    # That release left a model as LLaMA-Factory exports it.
    export_model(
        {"model_name_or_path": str(trained), "template": "mistral", "export_dir": str(old), "infer_dtype": "float32"}
    )
    for name in ("toolgen.json", "catalog.jsonl"):
        shutil.copy(trained / name, old)
    before = files(old)
    assert "tokenizer.model" not in before

    result = CliRunner().invoke(app, ["export", str(old), "--for", "gguf", "--out", str(out := tmp_path / "gguf")])
    assert "Wrote Modelfile, model.gguf, tools.gbnf" in result.output
    assert files(old) == before
    encoder = Encoder(AutoTokenizer.from_pretrained(old), "mistral")
    with llama_server(out, "--grammar-file", out / "tools.gbnf", "--temp", "0") as client:
        assert agreement(client, old, data) >= 0.98
        for request in random_requests(20):
            if "tools" in request:
                assert prompt_ids(client, request) == encoder.prompt(trained_turns(request))


@needs_llama_cpp
def test_a_pythia_retriever_names_the_same_tools_and_stops(data, tmp_path):
    base = save_model(tmp_path / "base", "EleutherAI/pythia-70m", "gpt_neox", rotary_pct=0.5)
    model = merged(as_trained(base, tmp_path / "trained", "empty", data), tmp_path / "merged")
    export_gguf(model, out := tmp_path / "gguf")
    assert "PARAMETER num_predict 1\n" in (out / "Modelfile").read_text()
    with llama_server(out, "--grammar-file", out / "tools.gbnf", "--temp", "0") as client:
        assert agreement(client, model, data) >= 0.98


def overfit(folder, examples):
    """Train each reply after its prompt, and save the model in place."""
    model = AutoModelForCausalLM.from_pretrained(folder)
    used = torch.tensor(sorted({id_ for _, reply in examples for id_ in reply}))
    # Only the replies' own rows of the head are trained, as 49,152 logits are slow. The other rows are zero.
    head = torch.nn.Parameter(model.lm_head.weight[used].detach())
    optimizer = torch.optim.Adam([head, *model.model.layers.parameters()], lr=0.01)
    model.model.embed_tokens.requires_grad_(False)
    for _ in range(500):
        losses = []
        for prompt, reply in examples:
            states = model.model(torch.tensor([prompt + reply])).last_hidden_state[0, len(prompt) - 1 : -1]
            logits = torch.nn.functional.pad(states @ head.T, (0, 1))
            labels = torch.searchsorted(used, torch.tensor(reply))
            losses.append(torch.nn.functional.cross_entropy(logits, labels, reduction="none"))
        per_token = torch.cat(losses)
        if per_token.max() < 0.1:
            break
        per_token.mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    model.lm_head.weight.data.zero_()[used] = head.data
    model.save_pretrained(folder)


@pytest.fixture(scope="module", params=["qwen3", "smollm2"])
def native(request, tmp_path_factory):
    """The export of a model that has learned a call for each of two cities, in Qwen3's or the kit's Hermes template."""
    root = tmp_path_factory.mktemp("native")
    base = save_model(root / "base", "HuggingFaceTB/SmolLM2-135M-Instruct", "llama", initializer_range=0.1)
    jinja = HERMES if request.param == "smollm2" else Path(SOURCE, "models/templates/Qwen-Qwen3-0.6B.jinja")
    shutil.copy(jinja, base / "chat_template.jinja")
    trained = as_trained(base, root / "trained", request.param, tool_format="qwen")
    tokenizer, examples = AutoTokenizer.from_pretrained(trained), []
    for city in ("Oslo", "Lisbon"):
        messages, tools = [{"role": "user", "content": f"Rain in {city}?"}], [{"type": "function", "function": WEATHER}]
        prompt = tokenizer.apply_chat_template(messages, tools, add_generation_prompt=True, enable_thinking=False)
        call = json.dumps({"name": "get_weather", "arguments": {"city": city}})
        examples.append((prompt["input_ids"], tokenizer.encode(f"<tool_call>\n{call}\n</tool_call><|im_end|>")))
    overfit(trained, examples)
    export_gguf(merged(trained, root / "merged"), root / "gguf")
    return root / "gguf", examples


@needs_llama_cpp
def test_a_native_model_returns_tool_calls_to_the_openai_client(native):
    export, examples = native
    with llama_server(export) as client:
        chat = OpenAI(base_url=str(client.base_url.join("/v1")), api_key="unused").chat.completions
        for city, (prompt, _) in zip(("Oslo", "Lisbon"), examples, strict=True):
            request = {
                "messages": [{"role": "user", "content": f"Rain in {city}?"}],
                "tools": [{"type": "function", "function": WEATHER}],
            }
            assert prompt_ids(client, request) == prompt
            [choice] = chat.create(model="any", temperature=0, max_tokens=60, **request).choices
            [call] = choice.message.tool_calls
            assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": city})
            assert choice.finish_reason == "tool_calls"


@needs_llama_cpp
@pytest.mark.parametrize("native", ["smollm2"], indirect=True)
def test_llama_server_renders_the_hermes_template_as_it_was_trained(native):
    encoder = Encoder(AutoTokenizer.from_pretrained(native[0].with_name("merged")), "smollm2", tool_format="qwen")
    calls = Call("get_weather", {"city": "Tromsø"}), Call("get_weather", {"city": 'a "b" <c>'})
    messages = [Message("user", "Rain?"), Message("assistant", "I will look.", calls)]
    messages += [Message("tool", "1"), Message("tool", "2"), Message("assistant", "No."), Message("user", "Sure?")]
    with llama_server(native[0]) as client:
        for system, end in [("", 1), ("Be brief.", 4), ("", 6)]:
            conversation = Conversation(system, (Function(**WEATHER),), tuple(messages[:end]))
            assert prompt_ids(client, write_chat(conversation)) == encoder.native.prompt(conversation)


@needs_llama_cpp
@pytest.mark.parametrize("native", ["qwen3"], indirect=True)
@pytest.mark.parametrize("template", ["smollm2", "qwen3"])
def test_llama_server_renders_functions_calls_and_results_as_they_were_trained(native, tmp_path, template):
    """The server has the native model's weights, with the chat template of a `<functioncall>` model."""
    base = native[0].with_name("base")
    model = merged(as_trained(base, tmp_path / "trained", template), tmp_path / "merged")
    encoder = Encoder(AutoTokenizer.from_pretrained(base), template)
    with llama_server(native[0], "--chat-template-file", model / "chat_template.jinja") as client:
        for request in random_requests(30):
            expected = encoder.prompt(trained_turns(request))
            assert post(client, "/apply-template", **request)["prompt"] == encoder.decode(expected)
            if template == "smollm2":  # unlike Qwen's, this tokenizer splits a thought's "\n\n" if a word follows
                assert prompt_ids(client, request) == expected
        request = {"messages": [{"role": "user", "content": "?"}], "tools": [{"type": "function", "function": WEATHER}]}
        assert post(client, "/v1/chat/completions", max_tokens=5, temperature=0, **request)["choices"][0]["message"][
            "content"
        ]


@pytest.fixture
def source(tmp_path):
    """A folder whose converter is never reached."""
    (tmp_path / "convert_hf_to_gguf.py").touch()
    return tmp_path


def test_the_last_releases_model_reaches_the_converter_whose_failure_leaves_nothing(released, source, monkeypatch):
    def fail(command, **_):
        folder = Path(command[6])
        seen.update(
            files(folder), Modelfile=(Path(command[7].removeprefix("--outfile=")).parent / "Modelfile").read_bytes()
        )
        return subprocess.CompletedProcess(command, 1, "", "INFO: read\nNotImplementedError: unknown pre-tokenizer\n")

    seen = {}
    monkeypatch.setattr("toolgen_kit.standalone.gguf_export.subprocess.run", fail)
    with pytest.raises(DataError, match=r"(?s)ended with status 1.*unknown pre-tokenizer"):
        export_gguf("saves/smollm2-135m-cpu/retriever-merged", "gguf", llama_cpp=source)
    assert not Path("gguf").exists()
    assert b"Written by toolgen-kit" in seen["chat_template.jinja"]
    assert re.findall(r'\{\{ ("[^}]*") \}\}', seen["Modelfile"].decode()) == [
        r'"<|im_start|>system\n"',
        r'"<|im_end|>\n<|im_start|>user\n"',
        r'"<|im_start|>user\n"',
        r'"<|im_end|>\n<|im_start|>assistant\n"',
        r'"<|im_end|>\n<|im_start|>user\n"',
        r'"<|im_end|>\n<|im_start|>assistant\n"',
    ]


def test_a_wrong_call_is_refused_before_any_work(tiny, data, source, tmp_path, monkeypatch):
    model = as_trained(tiny("qwen2"), tmp_path / "model", "qwen")
    monkeypatch.delenv("LLAMA_CPP_DIR", raising=False)
    for arguments, llama_cpp, message in [
        ((model, tmp_path / "out"), None, "needs llama.cpp's converter; run `git clone"),
        ((model, tmp_path / "out"), data, "has no convert_hf_to_gguf.py"),
        ((tiny("qwen2"), tmp_path / "out"), source, "has no toolgen.json"),
        ((data, tmp_path / "out"), source, "has no config.json"),
        ((model, model), source, "holds files that this command did not write"),
        ((model, data), source, "is a data folder"),
    ]:
        with pytest.raises(UsageError, match=message):
            export_gguf(*arguments, llama_cpp=llama_cpp)
    assert not (tmp_path / "out").exists()
    assert kit("export", model, "--for", "gguf") == (2, "error: give the folder to write as --out\n")
