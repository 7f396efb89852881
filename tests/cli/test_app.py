import os
import pty
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from command import kit
from toolbench_files import ROOT, SAMPLE
from typer.main import get_command

from toolgen_kit.cli.app import app
from toolgen_kit.cli.help import SECTIONS

CONVERT = ["convert", "toolbench", "--tools", SAMPLE / "tools", "--answers", SAMPLE / "answers", "--out"]


def test_the_version_is_that_of_the_project():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert kit("--version") == (0, f"toolgen-kit {version}\n")


def test_help_groups_every_command_in_the_order_of_use():
    _, text = kit("--help")
    assert re.findall(r"^(\w[\w ]+):$", text, re.M) == ["Options", *SECTIONS]
    listed = re.findall(r"^  ([a-z]+)  ", text, re.M)
    assert listed[:3] == ["new", "convert", "validate"]
    assert sorted(listed) == sorted(get_command(app).commands)


@pytest.mark.parametrize("group", [None, "convert", "tokens", "eval"])
def test_help_shows_each_summary_in_full_within_80_columns(group):
    _, text = kit(*filter(None, [group, "--help"]), env=os.environ | {"COLUMNS": "80"})
    assert max(map(len, text.splitlines())) <= 80
    commands = get_command(app).commands
    for command in (commands[group].commands if group else commands).values():
        assert "".join(command.help.partition("\n\n")[0].split()) in "".join(text.split())


def test_help_imports_no_heavy_library():
    heavy = [
        "torch",
        "transformers",
        "datasets",
        "huggingface_hub",
        "numpy",
        "pyarrow",
        "openai",
        "httpx",
        "jinja2",
        "jsonschema",
        "omegaconf",
    ]
    assert kit("--help", prelude=f"import sys; sys.modules.update(dict.fromkeys({heavy}))")[0] == 0


def test_the_data_commands_need_no_torch(tmp_path):
    assert kit("new", tmp_path)[0] == 0
    status, text = kit(*CONVERT, tmp_path / "data")
    assert (status, "Wrote 25 memorization, 13 agent records and 26 tokens" in text) == (0, True)
    assert kit("validate", tmp_path / "data") == (0, "Checked 38 records in 6 files. Faults: 0.\n")
    conversations = tmp_path / "examples/functioncall-sample"
    assert (
        "Wrote 124 functioncall records to"
        in kit("convert", "functioncall", conversations, "--augment=none", "--out", tmp_path / "calls")[1]
    )
    assert kit("validate", tmp_path / "calls") == (0, "Checked 124 records in 4 files. Faults: 0.\n")
    assert kit("export", tmp_path / "data", "--for", "llamafactory")[1].startswith("Wrote 25 memorization, 74 agent")
    assert (
        "assistant: ⟦<<Coinwise&&Loan Payment>>⟧" in kit("show", tmp_path / "data/memorization.jsonl", "--line", 2)[1]
    )


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["validate", "bad.jsonl"], 1, "bad.jsonl:1: 'conversations' is a required property"),
        (["show", "bad.jsonl"], 1, "error: bad.jsonl:1: "),
        (["convert", "toolbench", "--tools", "bad.jsonl", "--out", "data"], 1, "no memorization record"),
        (["validate", "absent"], 2, "absent does not exist"),
        ([*CONVERT, "bad.jsonl"], 2, "is a file"),
        (["export", ".", "--for", "llamafactory"], 2, "has no records"),
        (["tokens", "init", "--model", ".", "--tokens", "tokens.txt", "--out", "out"], 2, "`train` extra"),
        (["validate", "bad.jsonl", "seed=1"], 2, "no recipe for it to override"),
        (["schema", "absent"], 2, "there are catalog, dataset-info"),
        (["show", "."], 2, "add --html FILE"),
        (["show", "bad.jsonl", "--html", "bad.jsonl"], 2, "was not written by this command"),
        (["push", ".", "me/set"], 2, "not a data folder"),
        (["pull", "not a name", "--out", "data"], 2, "must be owner/name"),
        (["convert", "functioncall", "bad.jsonl", "--out", "data"], 1, "bad.jsonl:1: not a conversation"),
        (["convert", "functioncall", "absent/rows.json", "--out", "data"], 2, "does not exist"),
        (["serve"], 2, "give --model DIR, or --backend URL"),
        (["serve", "--model", "m", "--host", "0.0.0.0"], 2, "give an --api-key"),
        (["serve", "--backend", "localhost:8000", "--port", "0"], 2, "is not a URL"),
        (["eval", "functioncall", "--model", "m", "--data", "."], 2, "--held-out"),
        (["eval", "functioncall", "--model", "m", "--bfcl", "bad.jsonl"], 2, "keep BFCL's answers"),
    ],
)
def test_mistakes_get_a_message_and_their_exit_status(tmp_path, arguments, status, message):
    for name, text in {"bad.jsonl": "{}", "config.json": "{}", "tokens.txt": "<<a>>"}.items():
        (tmp_path / name).write_text(text + "\n")
    got, text = kit(*arguments, cwd=tmp_path)
    assert (got, message in text) == (status, True), text


def test_shown_text_is_neither_markup_nor_terminal_codes(tmp_path):
    turns = r'{"role": "user", "content": "[red]\u001b[2J"}, {"role": "assistant", "content": "[/x]", "loss": true}'
    (tmp_path / "r.jsonl").write_text(f'{{"conversations": [{turns}]}}')
    assert "user: [red]\\x1b[2J\nassistant: ⟦[/x]⟧" in kit("show", tmp_path / "r.jsonl")[1]


def test_a_terminal_gets_a_progress_bar(tmp_path):
    screen, terminal = pty.openpty()
    kit(*CONVERT, tmp_path, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    assert b"%" in os.read(screen, 1 << 16)


def test_show_with_a_recipe_prints_the_templates_text(tiny, sample_data, tmp_path):
    (tmp_path / "r.yaml").write_text(f"model_name_or_path: {tiny('qwen2', tools=True)}\ntemplate: chatml\ndataset: x\n")
    _, text = kit("show", sample_data / "retrieval.jsonl", "--recipe", tmp_path / "r.yaml", prelude="")
    assert "Lisbon tomorrow?<|im_end|>\n<|im_start|>assistant\n⟦<<Skycast&&Forecast>><|im_end|>\n⟧" in text


def test_new_keeps_a_recipe_that_was_edited(tmp_path):
    kit("new", tmp_path)
    recipe = tmp_path / "recipes" / "qwen2.5-3b-lora" / "4_agent.yaml"
    recipe.write_text("mine")
    assert (kit("new", tmp_path)[0], recipe.read_text()) == (2, "mine")


def test_the_wheel_holds_all_code_recipes_schemas_and_the_sample(tmp_path):
    clutter = shutil.ignore_patterns(".*", "build", "dist", "data", "saves", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=clutter)
    folders = ["examples", "recipes", *(path.parent.name for path in source.glob("*/__init__.py"))]
    expected = {path.relative_to(source) for name in folders for path in (source / name).rglob("*") if path.is_file()}
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    names = zipfile.ZipFile(next(source.glob("dist/*.whl"))).namelist()
    packed = {Path(name).relative_to("toolgen_kit") for name in names if name.startswith("toolgen_kit/")}
    assert packed == expected | set(map(Path, ["__init__.py", "py.typed", "dataset_info.json"]))
