import json

import jsonschema
import pytest
from chats import TOOLS, calls, tag, user
from toolbench_files import ROOT, lines

from toolgen_kit.converters.functioncall.convert import convert_functioncall
from toolgen_kit.validate.check import Validation, validate_data


def faults(*paths, **options):
    return [str(fault) for fault in Validation(paths, **options)]


@pytest.mark.parametrize("path", sorted((ROOT / "validate" / "schemas").iterdir()), ids=lambda path: path.name)
def test_schemas_are_sound_and_versioned(path):
    schema = json.loads(path.read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    assert schema["$id"].endswith(":" + path.name.split(".")[1])


@pytest.mark.parametrize(
    ("turn", "change", "message"),
    [
        (2, {"loss": True}, "turn 2 (user) has loss: true; only assistant turns are trained"),
        (3, {"loss": "yes"}, "turn 3 loss: 'yes' is not of type 'boolean'; use true for a turn that is trained"),
        (3, {"los": True}, "turn 3: Additional properties are not allowed ('los' was unexpected)"),
        (3, {"role": "robot"}, "turn 3 role: 'robot' is not one of"),
        (3, {"content": " "}, "turn 3 is trained but blank"),
        (4, {"role": "system"}, "turn 4 is a system turn"),
        (4, {"role": "assistant"}, "turn 4 is the second assistant turn in a row"),
        (2, {"role": "tool"}, "turn 2 (tool) comes before any user turn"),
        (5, {"content": "<<No&&Such>>"}, "turn 5 names '<<No&&Such>>', which is not in the token list"),
        (5, {"content": "<<Finish>> "}, "turn 5 names '<<Finish>> ', which is not in the token list"),
        (5, {"content": "headlines"}, "turn 5 should be a tool token"),
        (5, {"content": "<<Finish>>"}, "turn 7 follows a turn that is not the documentation of '<<Finish>>'"),
        (7, {"content": "{'topic': 1}"}, "turn 7 is trained, but its arguments are not a JSON object"),
        (7, {"content": '{"Topic": 1}'}, "turn 7 disobeys its documentation (undocumented argument 'Topic')"),
    ],
)
def test_a_fault_names_its_line_turn_and_rule(sample_data, turn, change, message):
    path = sample_data / "agent.jsonl"
    record = next(r for r in lines(path) if r["conversations"][4]["content"] == "<<Showtime&&Headlines>>")
    record["conversations"][turn - 1].update(change)
    path.write_text(path.read_text() + json.dumps(record) + "\n")
    assert faults(sample_data)[0].startswith(f"{path}:14: {message}")


def test_validate_data_takes_strings_and_returns_faults_warnings_and_counts(sample_data):
    path = sample_data / "retrieval.jsonl"
    first = path.read_text().partition("\n")[0]
    path.write_text(f"{path.read_text()}{first}\n{{broken\n")
    held_out = ROOT / "examples/sample/held_out.json"
    result = validate_data(str(path), tokens=str(sample_data / "tokens.txt"), test_queries=str(held_out))
    assert [(fault.rule, fault.line) for fault in result.faults] == [("unreadable", 152)]
    assert [(warning.rule, warning.line) for warning in result.warnings] == [("duplicate", 151)]
    assert result.records == 152
    assert result.files == 1


def test_checking_goes_on_after_a_broken_line(sample_data):
    path = sample_data / "retrieval.jsonl"
    path.write_text("{broken\n" + path.read_text().replace("true", "false", 1))
    assert [fault.split(": ")[1][:12] for fault in faults(sample_data)] == ["not JSON (JS", "no turn has "]


@pytest.mark.parametrize("name", ["tokens.txt", "agent.jsonl", "catalog.jsonl", "report.json"])
def test_a_missing_or_empty_file_is_a_fault(sample_data, name):
    (sample_data / name).write_text("")
    assert faults(sample_data)[0].startswith(f"{sample_data / name}:1: ")
    (sample_data / name).unlink()
    assert f"{name} is missing" in faults(sample_data)[0]


def test_other_files_in_a_data_folder_are_left_alone(sample_data):
    (sample_data / "toolenv").mkdir()
    (sample_data / "toolenv" / "tool.json").write_text("{}")
    validation = Validation([sample_data.parent])
    assert (list(validation), validation.records) == ([], 25 + 150 + 13)


def test_published_arrays_validate_as_they_are(tmp_path):
    old = [{"from": "user", "value": "q"}, {"from": "assistant", "value": "a"}, {"from": "function", "value": "o"}]
    records = [
        {"id": n, "conversations": [*old, {"from": "assistant", "value": f"<<{n}>>", "loss": True}]} for n in "ab"
    ]
    path, tokens = tmp_path / "toolgen_atomic.json", tmp_path / "list.txt"
    path.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]")
    result = validate_data(path)
    assert result.faults == []
    assert [(warning.rule, warning.path) for warning in result.warnings] == [("unchecked", path)]
    tokens.write_text("<<a>>\n")
    (fault,) = faults(path, tokens=tokens)
    assert fault.startswith(f"{path}:3: turn 4 names '<<b>>'")


@pytest.mark.parametrize("name", ["functioncall.jsonl", "held-out.jsonl", "../loose.jsonl"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"content": tag("Oslo")[:50]}, "turn 3 has a malformed call (the arguments are cut off)"),
        ({"content": tag("Oslo", "other")}, "turn 3 is trained with a bad call (undeclared function: other)"),
        ({"content": tag(7)}, "turn 3 is trained with a bad call (invalid arguments: weather.city: 7 is not of type"),
        ({"content": tag("Oslo").removesuffix("</functioncall>")}, "turn 3 spells a call in a way that clients may"),
        ({"content": ""}, "turn 3 is trained but blank"),
    ],
)
def test_a_function_calling_fault_is_named(tmp_path, name, change, message):
    (tmp_path / "in.json").write_text(json.dumps({"messages": [user("?"), calls("Oslo")], "tools": TOOLS}))
    convert_functioncall([tmp_path / "in.json"], out=tmp_path / "data", augment="none")
    [record], path = lines(tmp_path / "data/functioncall.jsonl"), tmp_path / "data" / name
    record["conversations"][2].update(change)
    path.write_text(json.dumps(record))
    [fault] = faults(path)
    assert fault.startswith(f"{path}:1: {message}")
