"""`--augment` as a whole: its option, its marks, and what is held out. And `--tools`."""

import json
import os
import re
import shutil

import pytest
from chats import CONVERSATIONS, user
from command import kit
from functions import TIDES, WEATHER, Converted, call, names, offering, row
from toolbench_files import ROOT, lines
from writers import contents

from toolgen_kit import DataError, UsageError, Validation, convert_functioncall, pull, push, write_page
from toolgen_kit.converters.functioncall.augment.shares import read_shares
from toolgen_kit.overview.excerpt import read_excerpt
from toolgen_kit.records.report import read_report

KINDS = ["distractors", "missing-argument", "no-function", "parallel", "renamed"]
EVERY_RECORD = dict.fromkeys(KINDS, 1)
OSLO = row("What is the weather in Oslo?", WEATHER, {"city": "Oslo"})
BREST = row("When is high tide in Brest?", TIDES, {"port": "Brest"})


@pytest.fixture(scope="module")
def augmented(tmp_path_factory):
    data = tmp_path_factory.mktemp("augmented") / "data"
    convert_functioncall(CONVERSATIONS, out=data, held_out=0.15, augment="all")
    return data


def test_a_share_wins_over_that_of_all():
    shares = read_shares(["renamed=0", "all", "parallel=0.1"])
    assert shares == {"no-function": 0.6, "parallel": 0.1, "missing-argument": 1, "distractors": 0.4}
    assert read_shares("renamed") == read_shares({"renamed": 0.2}) == {"renamed": 0.2}


@pytest.mark.parametrize(
    "setting", ["masked", "all=0.5", "parallel=2", "parallel=nan", "parallel=", "", ["none", "all"]]
)
def test_a_wrong_setting_is_refused(setting, tmp_path):
    with pytest.raises(UsageError, match="give"):
        convert_functioncall(CONVERSATIONS, out=tmp_path, augment=setting)


def test_the_command_gives_the_same_bytes_in_another_process_without_torch(augmented, tmp_path):
    arguments = ["--held-out", 0.15, "--augment", "all", "--out", tmp_path]
    status, said = kit("convert", "functioncall", CONVERSATIONS, *arguments, env=os.environ | {"PYTHONHASHSEED": "1"})
    assert (status, "Marked as augmented: " in said) == (0, True)
    assert contents(tmp_path) == contents(augmented)


def test_made_up_replies_that_make_no_call_all_start_with_one_word(augmented):
    """Otherwise greedy decoding prefers a call, even where the model finds one unlikely."""
    records = lines(augmented / "functioncall.jsonl")
    declining = [each for each in records if {"no-function", "missing-argument"} & set(each.get("augmented", ()))]
    assert {re.match(r"\w+", each["conversations"][2]["content"])[0] for each in declining} == {"I"}


def test_the_command_and_the_function_have_the_same_three_kinds_by_default(tmp_path):
    report = convert_functioncall(CONVERSATIONS, out=tmp_path / "python")
    assert list(report.augmented) == ["distractors", "no-function", "parallel"]
    assert kit("convert", "functioncall", CONVERSATIONS, "--out", tmp_path / "cli")[0] == 0
    assert contents(tmp_path / "cli") == contents(tmp_path / "python")


def test_the_seed_decides(tmp_path):
    first, second = (Converted(tmp_path, [OSLO], "renamed=1", seed=seed).records for seed in (0, 1))
    assert first != second


def test_the_marks_are_counted_shown_and_survive_push_and_pull(augmented, tmp_path):
    records = lines(augmented / "functioncall.jsonl")
    counts = {kind: sum(kind in record.get("augmented", ()) for record in records) for kind in KINDS}
    assert read_report(augmented).augmented == counts
    assert list(Validation([augmented]).findings()) == []

    line = next(n for n, record in enumerate(records, 1) if record.get("augmented") == ["parallel", "distractors"])
    [(heading, _)] = read_excerpt(augmented / "functioncall.jsonl", None, line, 1)
    assert heading.endswith(f":{line} (augmented: parallel, distractors)")
    write_page(augmented, tmp_path / "page.html", samples=len(records))
    page = (tmp_path / "page.html").read_text()
    assert f"Augmented: {counts['distractors']} distractors, " in page
    assert f'jsonl:{line} <span class="dim">augmented: parallel, distractors<' in page

    push(augmented, "me/calls", dry_run=tmp_path / "repo")
    assert f"{counts['parallel']} parallel, {counts['renamed']} renamed.\n" in (tmp_path / "repo/README.md").read_text()
    pull(tmp_path / "repo", back := tmp_path / "back")
    assert (back / "functioncall.jsonl").read_bytes() == (augmented / "functioncall.jsonl").read_bytes()
    assert read_report(back).augmented == counts


def test_held_out_records_are_those_of_a_plain_conversion(augmented, tmp_path):
    convert_functioncall(CONVERSATIONS, out=tmp_path, held_out=0.15, augment="none")
    assert (tmp_path / "held-out.jsonl").read_bytes() == (augmented / "held-out.jsonl").read_bytes()
    assert not any(b"augment" in content for content in contents(tmp_path).values())


@pytest.mark.parametrize(("change", "options"), [({"split": "test"}, {}), ({}, {"held_out": 0.5, "seed": 1})])
def test_nothing_is_taken_from_a_held_out_record(tmp_path, change, options):
    converted = Converted(tmp_path, [BREST | change, OSLO], EVERY_RECORD, **options)
    assert (converted.report.held_out, converted.report.augmented) == (1, {"missing-argument": 1, "renamed": 2})
    assert "tide" not in (converted.data / "functioncall.jsonl").read_text()


def test_a_shortened_request_is_not_a_held_out_one(tmp_path):
    held = row("what is the weather", WEATHER, {"city": "home"}, split="test")
    assert Converted(tmp_path, [OSLO, held], "missing-argument").skipped("missing-argument") == {"test query": 1}


def test_converting_again_keeps_changed_records_marked_and_rejects_added_ones(tmp_path):
    Converted(tmp_path, [OSLO], ["missing-argument", "renamed=1"])
    report = convert_functioncall(tmp_path / "data", out=tmp_path / "again", augment=EVERY_RECORD)
    assert report.inputs["conversations"].rejected == {"made up": 1}
    assert lines(tmp_path / "again/functioncall.jsonl") == lines(tmp_path / "data/functioncall.jsonl")[:1]


@pytest.mark.parametrize(
    "source", [OSLO, {"conversations": [{"role": r, "content": r} for r in ("user", "assistant")]}]
)
def test_a_sources_own_keys_are_no_marks(tmp_path, source):
    [record] = Converted(tmp_path, [source | {"writer": "Ann", "augmented": ["parallel"]}]).records
    assert (record.writer, record.augmented) == ("", ())


@pytest.mark.parametrize(("val_size", "warnings"), [(0, 0), (0.1, 1)])
def test_validate_warns_of_val_size(augmented, tmp_path, monkeypatch, val_size, warnings):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(augmented, "data")
    recipe = shutil.copy(ROOT / "recipes/smollm2-135m-cpu-functioncall/1_functioncall.yaml", tmp_path)
    findings = Validation([recipe], overrides=[f"val_size={val_size}", "model_name_or_path=./data"]).findings()
    assert sum(finding.rule == "leak" and finding.is_warning for finding in findings) == warnings


def test_real_files_give_every_kind_and_pass_validate(functioncall_files, tmp_path):
    report = convert_functioncall(functioncall_files / "glaive_toolcall_en_demo.json", out=tmp_path, augment="all")
    assert list(report.augmented) == KINDS
    assert list(Validation([tmp_path]).findings()) == []


def test_tools_are_listed_in_rows_that_list_none(tmp_path):
    seal = {"api_name": "getTides", "api_description": "Tides", "parameters": {"port": {"type": "str"}}}
    (tools := tmp_path / "tools.jsonl").write_text(
        f"{json.dumps(seal | {'required': ['port']})}\n{json.dumps(WEATHER)}"
    )
    rows = [
        {"query": "Tides in Brest?", "calling": [{"api": "getTides", "parameters": {"port": "Brest"}}]},
        {"query": "Tides?", "calling": [{"api": "getTides", "parameters": {}}]},
        {"messages": [user("Tides at Cork?"), call(TIDES, port="Cork")]},
        offering(),
        OSLO | {"tools": [WEATHER, TIDES]},
    ]
    converted = Converted(tmp_path, rows, tools=tools)
    assert list(map(names, converted.made())) == [["getTides"], [], ["get_tides", "get_weather"]]
    assert converted.report.inputs["conversations"].rejected == {"invalid arguments": 1, "undeclared function": 1}


def test_a_tool_with_two_definitions_is_not_used(tmp_path):
    listed = [{"tool_name": owner, "api_name": "tides", "description": owner, "parameters": {}} for owner in "ab"]
    (tools := tmp_path / "tools.json").write_text(json.dumps(listed))
    with pytest.raises(DataError, match="tides: ambiguous function"):
        Converted(tmp_path, [OSLO], tools=tools)
