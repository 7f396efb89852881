"""Masks, prompts, reasoning and test splits are kept, or counted as rejects. Nothing is passed over."""

import json
from types import SimpleNamespace

import pytest
from catalog_files import convert as convert_catalog
from chats import TOOLS, WEATHER, assistant, calls, result, tag, user
from conftest import real_files
from toolbench_files import lines

from toolgen_kit.converters.functioncall.convert import convert_functioncall
from toolgen_kit.records.functioncall import FUNCTIONS
from toolgen_kit.storage.errors import DataError, UsageError
from toolgen_kit.validate.check import Validation


def chat(*messages, **keys):
    return {"messages": list(messages), "tools": TOOLS, **keys}


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def convert(tmp_path):
    def convert(*rows, **files):
        (source := tmp_path / "in").mkdir(exist_ok=True)
        for name, text in ({"train": jsonl(*rows, chat(user("filler"), assistant("filler")))} | files).items():
            (source / f"{name}.jsonl").write_text(text)
        convert_functioncall(source, out=(out := tmp_path / "out"), augment="none")
        assert list(Validation([out])) == []
        records = [record["conversations"] for record in lines(out / "functioncall.jsonl")][:-1]
        return SimpleNamespace(
            texts=[turn["content"] for turns in records for turn in turns],
            trained=[turn["content"] for turns in records for turn in turns if turn["loss"]],
            reasons=[line["reason"] for line in lines(out / "rejected.jsonl")],
            out=out,
        )

    return convert


ZERO = ["weight", "loss_scale", "loss_weight", "loss_mask", "step_loss_mask"]
FALSE = ["loss", "train", "training", "trainable", "label"]
MASKS = [
    *((key, 0, 1) for key in ZERO),
    *((key, False, True) for key in FALSE),
    ("mask", True, False),
    ("masked", True, False),
]


@pytest.mark.parametrize("layout", ["messages", "conversations"])
@pytest.mark.parametrize(("key", "off", "on"), MASKS)
def test_every_spelling_of_a_mask_is_kept(convert, layout, key, off, on):
    made = convert({layout: [user("A"), assistant("bad", **{key: off}), user("B"), assistant("good", **{key: on})]})
    assert (made.trained, made.reasons) == (["good"], [])


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (chat(user("?"), assistant("A"), label=False), "all replies masked"),
        (chat(user("?"), assistant("A"), kto_tag=False), "all replies masked"),
        (chat(user("?"), assistant("A"), mask="System,Assistant"), "all replies masked"),
        (chat(user("?"), assistant("A"), label=[0]), "unreadable"),
        (chat(user("?"), assistant("A", mask=1)), "unreadable"),
        (chat(user("?"), assistant("A", loss_scale=2)), "unreadable"),
        (chat(user("?"), assistant("A", train="no")), "unreadable"),
        (chat(user("?"), assistant("A", train_detail=[{"train": False}])), "unknown field"),
        (chat(user("?"), assistant("A", should_train=False)), "unknown field"),
        (chat(user("?"), assistant([{"type": "text", "text": "A", "train": False}])), "unknown field"),
        (chat(user("?"), assistant("A", function_calls="clock()")), "unknown field"),
        (chat(user("?"), assistant("A", toolCalls=[{"name": "clock"}])), "unknown field"),
        (chat(user("?"), assistant("A"), loss_mask_turns=[0]), "unknown field"),
        (chat(user("<image>?"), assistant("A"), images=["a.png"]), "unknown field"),
        (chat(user("?"), assistant("A"), tool_definitions=[WEATHER]), "unknown field"),
        (chat(user("?"), assistant("A", finish_reason="length")), "cut-off reply"),
        (chat(user("?"), assistant("A"), tool_choice="none"), "forced reply"),
        (chat(user("?"), calls("Oslo"), tool_choice={"type": "tool", "name": "weather"}), "forced reply"),
        (chat(user("?"), assistant("{}"), response_format={"type": "json_schema"}), "forced reply"),
        (chat(user("?"), assistant("A"), tools=[{"type": "web_search"}]), "built-in tool"),
        ({"input": [user("?"), assistant("A")], "previous_response_id": "r"}, "missing history"),
        ({"input": [user("?"), {"type": "web_search_call"}, assistant("A")]}, "unreadable"),
        ({"system": "<tools>[{name: clock}]</tools>", "messages": [user("?"), assistant("A")]}, "unreadable"),
        ({"messages": [user("?"), assistant('[weather(city="Oslo")]')]}, "undeclared function"),
        (chat(user("?"), calls("Oslo", weight=0), assistant('[weather(city="Rome")]')), "beside a masked reply"),
        ({"prompt": "Once upon", "completion": " a time"}, "not a conversation"),
        ({"question": [[user("?")]], "function": [WEATHER]}, "no reply"),
        (
            {"query": "?", "calling": [{"api": "f", "parameters": {"a": "r0"}, "responses": ["r0"]}]},
            "placeholder argument",
        ),
    ],
)
def test_a_row_that_is_not_meant_or_not_understood_is_not_trained(convert, row, reason):
    made = convert(row)
    assert (made.trained, made.reasons) == ([], [reason])


def test_metadata_changes_nothing(convert):
    reply = assistant("A", id="m1", language="English", toxic=False, audio=None, label="")
    made = convert(chat(user("?"), reply, id=7, model="m", mask="User", label=True, images=[], tool_choice="auto"))
    assert (made.trained, made.reasons) == (["A"], [])


def test_reasoning_in_the_text_stays_and_reasoning_beside_it_is_counted(convert):
    thought = "<think>\nLook.\n</think>"
    call = {"from": "function_call", "value": thought + '\n{"name": "weather", "arguments": {"city": "Oslo"}}'}
    made = convert(
        {"conversations": [user("A"), call], "tools": TOOLS},
        chat(user("B"), assistant("b", reasoning_content="Hm.")),
        chat(user("C"), assistant([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "c"}])),
        {"input": [user("D"), {"type": "reasoning", "summary": []}, assistant("d")]},
    )
    assert made.trained == [f"{thought}\n{tag('Oslo')}", "b", "c", "d"]
    assert made.reasons == ["reasoning dropped"] * 3


def test_the_prompt_keeps_the_rows_system_key_and_an_input_schema(convert):
    tool = {"name": "weather", "description": WEATHER["description"], "input_schema": WEATHER["parameters"]}
    row = chat({"role": "system", "content": "Rhyme."}, user("?"), assistant("No."), system="Be brief.", tools=[tool])
    assert convert(row).texts[0] == f"Be brief.\n\nRhyme.{FUNCTIONS}{json.dumps(WEATHER)}"


def test_only_the_call_format_is_taken_out_of_a_prompt(convert):
    system = f"Today is Monday. Use these:\n[{json.dumps(WEATHER)}].\nAnswer as [f(a=1)]. Never guess a city."
    made = convert({"system": system, "conversations": [user("?"), assistant("[weather(city='Oslo')]")]})
    assert made.texts == [f"Today is Monday.\n\nNever guess a city.{FUNCTIONS}{json.dumps(WEATHER)}", "?", tag("Oslo")]
    assert lines(made.out / "rejected.jsonl")[0]["detail"] == "Use these: Answer as [f(a=1)]."


@pytest.mark.parametrize(
    ("message", "text"),
    [
        (result({"c": 4}), '{"c": 4}'),
        (result([{"type": "rain"}]), '[{"type": "rain"}]'),
        (result(0), "0"),
        (
            user([{"type": "tool_result", "tool_use_id": "c0", "content": "Down", "is_error": True}]),
            '{"error": "Down"}',
        ),
        (user("<tool_response>\n4\n</tool_response>"), "4"),
    ],
)
def test_a_result_is_written_as_text(convert, message, text):
    made = convert(chat(user("?"), calls("Oslo"), message, assistant("So.")))
    assert made.texts[3] == f"<functionresponse> {text} </functionresponse>"


def test_arrows_null_arguments_count_as_absent(convert):
    reply = assistant("", tool_calls=[{"function": {"name": "weather", "arguments": {"city": "Oslo", "bags": None}}}])
    assert convert(chat(user("?") | {"tool_calls": None}, reply)).trained == [tag("Oslo")]


def test_a_test_split_is_held_out_and_its_requests_are_never_trained(convert):
    broken = chat(user("Broken?"), assistant("A", weight=0.5))
    made = convert(
        chat(user("in a file"), assistant("leak")),
        chat(user("Hi"), assistant("leak"), user("broken"), assistant("leak")),
        chat(user("By key"), assistant("held"), split="test"),
        chat(user("Other"), assistant("trained"), split="train"),
        test=jsonl(chat(user("In a file?"), assistant("held")), broken),
    )
    held = [record["conversations"][1]["content"] for record in lines(made.out / "held-out.jsonl")]
    assert (made.trained, held) == (["trained"], ["In a file?", "By key"])
    assert made.reasons == ["unreadable", "test query", "test query"]


def test_an_unreadable_test_row_fails_the_conversion(convert):
    with pytest.raises(DataError, match=r"test\.jsonl:1: a test row must be readable"):
        convert(test='{"messages": [\n')


def test_a_named_test_file_is_held_out_only_beside_a_training_file(tmp_path):
    for name in ("train", "test"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.jsonl").write_text(jsonl(chat(user(name), assistant("A"))))
    train, test, out = tmp_path / "train/train.jsonl", tmp_path / "test/test.jsonl", tmp_path / "out"
    assert convert_functioncall([train, test], out=out).held_out == 1
    assert convert_functioncall(test, out=out).held_out == 0
    with pytest.raises(UsageError, match="only test splits"):
        convert_functioncall(test.parent, out=out)


def test_a_test_split_of_chats_is_not_mixed_in(tmp_path):
    a, b, c = ({"messages": [user(text), assistant("Hi")]} for text in "ABC")
    made = convert_catalog(tmp_path, chat={"test.jsonl": jsonl(a), "train.jsonl": jsonl(a, b | {"split": "dev"}, c)})
    assert [record[0][1] for record in made.chat] == ["C"]
    assert made.reasons == ["test split", "test query", "test split"]


@pytest.mark.parametrize("system", ["Be brief.", f"Be brief.{FUNCTIONS}{json.dumps(WEATHER)}"])
@pytest.mark.parametrize(
    "call",
    ['<TOOLCALL>[{"name": "weather"}]</TOOLCALL>', '[weather(city="A")]', '{"name": "weather", "arguments": {}}'],
)
def test_validate_faults_a_trained_call_in_another_dialect(tmp_path, system, call):
    turns = [("system", system, False), ("user", "A", False), ("assistant", call, False)]
    turns += [("user", "B", False), ("assistant", call, True)]
    record = {"conversations": [dict(zip(("role", "content", "loss"), turn, strict=True)) for turn in turns]}
    (tmp_path / "records.jsonl").write_text(jsonl(record))
    [fault] = Validation([tmp_path / "records.jsonl"])
    assert "turn 5 trains a call in another format" in str(fault)


@pytest.mark.parametrize(
    ("name", "converted", "rejected"),
    [
        ("when2call", 296, {"invalid arguments": 4}),
        ("anthropic", 8, {"built-in tool": 11, "unreadable": 7, "duplicate": 2}),
        ("responses", 14, {"built-in tool": 15, "missing history": 2, "duplicate": 1}),
    ],
)
def test_real_recordings_convert_and_validate(tmp_path, name, converted, rejected):
    report = convert_functioncall(real_files("WILD_DIR", "public") / "chats" / f"{name}.jsonl", out=tmp_path)
    assert (report.inputs["conversations"].converted, report.inputs["conversations"].rejected) == (converted, rejected)
    assert list(Validation([tmp_path])) == []
