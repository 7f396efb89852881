import copy
import os
import shutil
import socket
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import uvicorn
from toolbench_files import SAMPLE

from toolgen_kit.converters.toolbench.convert import convert_toolbench
from toolgen_kit.pinned.datasets_fix import mend_datasets


@pytest.fixture(scope="session", autouse=True)
def working_datasets():
    """Tests read the kit's files with datasets and with LLaMA-Factory's loader, as users with other versions do."""
    mend_datasets()


@pytest.fixture(scope="module", autouse=True)
def llamafactory_in_process(request):
    """Have the kit run LLaMA-Factory in this process, because each start of it takes ten seconds.

    A test file that sets `STARTS_LLAMAFACTORY` gets the real subprocess, and so does a command that a test starts.
    """
    with pytest.MonkeyPatch.context() as patch:
        if not getattr(request.module, "STARTS_LLAMAFACTORY", False):
            patch.setattr("toolgen_kit.training.launch.subprocess", SimpleNamespace(run=run_llamafactory))
        yield


def run_llamafactory(command, env, **_):
    from llamafactory.data import template
    from llamafactory.model import adapter
    from llamafactory.train.sft import workflow
    from llamafactory.train.tuner import export_model, run_exp
    from transformers import logging

    from toolgen_kit.training.patch import start

    verbosity = logging.get_verbosity()
    with mock.patch.dict(os.environ, env), pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", ["llamafactory", str(command[-1])])
        patch.setattr(template, "TEMPLATES", copy.deepcopy(template.TEMPLATES))  # a run edits its template
        for module, name in ((workflow, "CustomSeq2SeqTrainer"), (adapter, "get_peft_model")):
            patch.setattr(module, name, getattr(module, name))  # undoes the speed patch afterwards
        {"train": run_exp, "export": export_model}.get(command[-2], start.main)()
    logging.set_verbosity(verbosity)
    return SimpleNamespace(returncode=0)


@pytest.fixture
def sample_data(tmp_path):
    out = tmp_path / "data"
    convert_toolbench(
        tools=[SAMPLE / "tools"], queries=[SAMPLE / "queries.json"], answers=[SAMPLE / "answers"], out=out
    )
    return out


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A stand-in for the Hub, which this process and its children use in place of the real one, logged in."""
    from huggingface_hub import close_session, constants, get_session
    from loopback_hub import TOKEN, Hub

    with Hub() as server:
        home = tmp_path / "hf"
        for name, value in {"ENDPOINT": server.url, "HOME": home, "TOKEN": TOKEN, "HUB_DISABLE_XET": 1}.items():
            monkeypatch.setenv(f"HF_{name}", str(value))
        for name in ("HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        settings = {"ENDPOINT": server.url, "HF_HUB_CACHE": str(home / "hub"), "HF_TOKEN_PATH": str(home / "token")}
        settings["HUGGINGFACE_CO_URL_TEMPLATE"] = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in (settings | {"HF_HUB_DISABLE_XET": True, "HF_HUB_OFFLINE": False}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr("toolgen_kit.storage.retry.PAUSES", (0, 0))

        def only_the_stand_in(request):
            assert str(request.url).startswith(server.url)

        get_session().event_hooks["request"].append(only_the_stand_in)
        yield server
        close_session()
        server.shutdown()


@pytest.fixture(scope="session")
def real_data(toolbench, tmp_path_factory):
    """The real ToolBench files, converted. Tests must leave the folder as it is."""
    out = tmp_path_factory.mktemp("real")
    queries = [toolbench / "instruction", toolbench / "test_instruction"]
    answers = [toolbench / "answer", toolbench / "reruns"]
    convert_toolbench(tools=[toolbench / "toolenv"], queries=queries, answers=answers, out=out)
    return out


def real_files(variable, kind):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to the real {kind} files; see docs/development.md")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def toolbench():
    return real_files("TOOLBENCH_DIR", "ToolBench")


@pytest.fixture(scope="session")
def functioncall_files():
    return real_files("FUNCTIONCALL_DIR", "function-calling")


@pytest.fixture(scope="session")
def catalogs():
    return real_files("CATALOGS_DIR", "catalog")


@pytest.fixture(scope="session")
def toollens():
    return real_files("TOOLLENS_DIR", "ToolLens")


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A copy of a workspace that release 0.3.0 made, as the current folder."""
    workspace = shutil.copytree(real_files("RELEASED_DIR", "0.3.0 workspace"), tmp_path / "released")
    for path in (workspace, *workspace.rglob("*")):
        path.chmod(0o700)  # the original may be read-only
    monkeypatch.chdir(workspace)
    return workspace


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Makes a tiny random model once for each set of arguments. With `tools`, it has the sample's tokens."""
    from functools import cache

    from tiny_models import save_tiny_model

    from toolgen_kit.records.toolgen import read_tokens
    from toolgen_kit.tokens.checkpoint import init_tokens

    data = tmp_path_factory.mktemp("sample")
    convert_toolbench(tools=[SAMPLE / "tools"], out=data)

    @cache
    def make(family, tools=False, **options):
        out = tmp_path_factory.mktemp(family)
        if tools:
            init_tokens(str(make(family, **options)), read_tokens(data / "tokens.txt"), out)
        else:
            save_tiny_model(out, family, **options)
        return out

    return make


@pytest.fixture(scope="session")
def native(tiny, tmp_path_factory):
    """Makes a tiny model with a real model's chat template, by its name in `chat_templates.FAMILIES`."""
    from functools import cache

    from chat_templates import save_with_template

    return cache(lambda name: save_with_template(tiny, name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def embedder():
    """Loads the real default embedder once, for all that this process then does, even offline."""
    from functools import cache

    from toolgen_kit.models import embedder
    from toolgen_kit.models.defaults import DEFAULT_EMBEDDER

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(embedder, "_in_process", cache(embedder._in_process))
        yield embedder.Embedder(DEFAULT_EMBEDDER)


@pytest.fixture(scope="module")
def host():
    """Serves an ASGI app on a free loopback port until the module's tests end, and gives its URL."""
    running = []

    def start(app):
        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
        running.append((server, thread := threading.Thread(target=server.run, args=([listener],), daemon=True)))
        thread.start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    yield start
    for server, _ in running:
        server.should_exit = True
    for _, thread in running:
        thread.join(10)
