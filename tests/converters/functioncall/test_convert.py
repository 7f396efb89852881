import json
import sys

import pyarrow as pa
import pytest
from chats import CLOCK, CONVERSATIONS, TOOLS, WEATHER, assistant, calls, glaive, result, tag, user
from command import kit
from pyarrow import parquet
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from toolbench_files import SAMPLE

from toolgen_kit.converters.exports.llamafactory import export_llamafactory
from toolgen_kit.converters.functioncall.convert import convert_functioncall
from toolgen_kit.records.dialogue import read_records
from toolgen_kit.records.functioncall import FUNCTIONS, read_turns
from toolgen_kit.storage.errors import UsageError
from toolgen_kit.validate.check import Validation

END = " <|endoftext|>"
CALL = "ASSISTANT: " + tag("Oslo").removesuffix(" </functioncall>") + END
FILLER = {"messages": [user("filler"), assistant("filler")]}
TRIP = [
    ("user", "Oslo?", False),
    ("assistant", tag("Oslo"), True),
    ("user", '<functionresponse> {"c": 4} </functionresponse>', False),
    ("assistant", "4 degrees.", True),
]
OPENAI = {"messages": [user("Oslo?"), calls("Oslo"), result('{"c": 4}'), assistant("4 degrees.")], "tools": TOOLS}
GLAIVE = glaive("USER: Oslo?", CALL, 'FUNCTION RESPONSE: {"c": 4}', "ASSISTANT: 4 degrees." + END)
LEGACY = [
    user("Oslo?"),
    assistant(None, function_call={"name": "weather", "arguments": '{"city":"Oslo"}'}),
    {"role": "function", "name": "weather", "content": '{"c": 4}'},
    assistant([{"type": "text", "text": "4 degrees."}]),
]
SHAREGPT = [
    {"from": "human", "value": "Oslo?"},
    {"from": "function_call", "value": '{"name": "weather", "arguments": {"city": "Oslo"}}'},
    {"from": "observation", "value": '{"c": 4}'},
    {"from": "gpt", "value": "4 degrees."},
]


@pytest.fixture
def convert(tmp_path):
    """The turns of each record after its system turn, and the reasons of the rejects. The output always validates."""

    def convert(*rows):
        (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in (*rows, FILLER)))
        report = convert_functioncall([tmp_path / "in.jsonl"], out=tmp_path / "data", augment="none")
        assert list(Validation([tmp_path / "data"])) == []
        rejected = [json.loads(line) for line in (tmp_path / "data/rejected.jsonl").read_text().splitlines()]
        assert sum(tally.read - tally.converted for tally in report.inputs.values()) == len(rejected)
        records = [record.conversations for _, record in read_records(tmp_path / "data/functioncall.jsonl")][:-1]
        return [[(t.role, t.content, t.loss) for t in turns[1:]] for turns in records], [r["reason"] for r in rejected]

    return convert


def chat(*messages, tools=TOOLS):
    return {"messages": messages, "tools": tools}


def test_every_layout_gives_the_same_record(convert, tmp_path):
    others = [
        {"chat": None, "messages": LEGACY, "functions": [WEATHER, CLOCK]},
        {"conversations": SHAREGPT, "tools": json.dumps([WEATHER, CLOCK])},
        glaive(*GLAIVE["chat"].split("\n\n\n"), functions=[WEATHER, CLOCK, WEATHER]),
    ]
    assert convert(OPENAI, GLAIVE, *others) == ([TRIP], ["duplicate"] * 4)
    record = json.loads((tmp_path / "data/functioncall.jsonl").read_text().splitlines()[0])
    listed = f"{json.dumps(WEATHER)}\n{json.dumps(CLOCK)}"
    assert record["conversations"][0]["content"] == f"You are a helpful assistant.{FUNCTIONS}{listed}"
    assert convert(OPENAI, record) == ([TRIP], ["duplicate"])


def test_refusals_and_plain_chats_stay(convert):
    plain = {"system": "SYSTEM: You are a helpful assistant, with no access to external functions.\n\n"}
    rows = [
        plain | {"chat": f"USER: Hi\n\nASSISTANT: Hello{END}"},
        chat(user("Pizza?"), assistant(None, refusal="No.")),
        {"conversations": [{"from": "human", "value": "A"}, {"from": "gpt", "value": "B"}], "tools": " "},
    ]
    pairs = [("Hi", "Hello"), ("Pizza?", "No."), ("A", "B")]
    assert convert(*rows) == ([[("user", ask, False), ("assistant", reply, True)] for ask, reply in pairs], [])


def test_masks_are_kept(convert):
    weighted = chat(user("A"), assistant("bad", weight=0), user("B"), assistant("good", weight=1))
    turns = [user("C"), assistant("history"), user("D"), assistant("target", loss=True)]
    records, _ = convert(weighted, {"conversations": turns})
    assert [[content for _, content, loss in record if loss] for record in records] == [["good"], ["target"]]


def test_parallel_results_are_put_in_the_order_of_their_calls(convert):
    [record], _ = convert(chat(user("?"), calls("Oslo", "Rome"), result("hot", 1), result("cold", 0), assistant("So.")))
    assert [content for _, content, _ in record[1:3]] == [
        f"{tag('Oslo')}\n{tag('Rome')}",
        "<functionresponse> cold </functionresponse>\n<functionresponse> hot </functionresponse>",
    ]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (calls("Oslo", name="wetter"), "undeclared function"),
        (calls(7), "invalid arguments"),
        (calls("Oslo", name="clock"), "invalid arguments"),
        (assistant(None, function_call={"name": "weather", "arguments": "{}"}), "invalid arguments"),
        (assistant(" "), "blank reply"),
    ],
)
def test_a_bad_reply_is_history_at_most(convert, reply, reason):
    records, reasons = convert(chat(user("A"), reply, user("No."), calls("Oslo")), chat(user("B"), reply))
    assert ([[loss for *_, loss in record] for record in records], reasons) == ([[False] * 3 + [True]], [reason] * 2)


@pytest.mark.parametrize(
    ("city", "reasons"),
    [
        ({"type": "string", "required": True}, []),
        ({"$ref": "#/$defs/name"}, []),
        ({"type": "string", "format": "date"}, []),
        ({"enum": ["Rome"]}, ["invalid arguments"]),
        ({"type": "place"}, ["broken schema"]),
        ({"$ref": "#/properties/city/nowhere"}, ["broken schema"]),
    ],
)
def test_a_call_is_checked_as_far_as_its_schema_allows(convert, city, reasons):
    schema = {"type": "object", "properties": {"city": city}, "$defs": {"name": {"type": "string"}}}
    assert convert(chat(user("?"), calls("Oslo"), tools=[{"name": "weather", "parameters": schema}]))[1] == reasons


def test_no_depth_of_nesting_stops_a_conversion(tmp_path):
    row = json.dumps(chat(user("?"), calls("Oslo"), tools=[{"name": "weather", "parameters": {"examples": "DEEP"}}]))
    depths = range(100, sys.getrecursionlimit() + 10)
    (tmp_path / "in.jsonl").write_text("\n".join(row.replace('"DEEP"', "[" * n + "]" * n) for n in depths))
    tally = convert_functioncall([tmp_path / "in.jsonl"], out=tmp_path / "data").inputs["conversations"]
    assert (tally.read, tally.converted) == (len(depths), sum(depth + 4 <= 500 for depth in depths))
    assert list(Validation([tmp_path / "data"])) == []


def test_a_schema_is_never_fetched(convert, host, tmp_path):
    asked = []
    url = host(Starlette(routes=[Route("/s", lambda request: asked.append(1) or JSONResponse({}))]))
    (tmp_path / "s.json").write_text("{}")
    tools = [[{"name": "weather", "parameters": {"$ref": ref}}] for ref in (f"{url}/s", (tmp_path / "s.json").as_uri())]
    assert convert(*(chat(user("?"), calls("Oslo"), tools=t) for t in tools)) == ([], ["broken schema"] * 2)
    assert asked == []


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (glaive("USER: ?", "FUNCTION RESPONSE: 1", "ASSISTANT: A" + END), "turns out of order"),
        (glaive("USER: ?", CALL, "ASSISTANT: I made up a result." + END), "turns out of order"),
        (glaive("USER: ?", "ASSISTANT: A play:", "USER: Hi", "ASSISTANT: Hello" + END), "unclear turns"),
        (glaive("USER: ?", "ASSISTANT: A" + END, "USER: ?", "ASSISTANT: cut o"), "unclear turns"),
        (glaive("USER: ?", CALL.removesuffix(END) + " FUNCTION RESPONSE: 1" + END), "malformed call"),
        (glaive("USER: ?", CALL, functions=[WEATHER, {"name": "weather"}]), "unreadable"),
        (chat(assistant("Hello"), user("Hi"), assistant("Yes?")), "turns out of order"),
        (chat(user("?"), calls("Oslo", "Rome"), result("1", 1), assistant("A")), "unreadable"),
        (chat(user("?"), calls("Oslo"), result("1", 5), assistant("A")), "unreadable"),
        (chat(user("?"), assistant("Write " + tag("Oslo"))), "tag in a reply's text"),
        (chat(user("?"), assistant("<tool_call>clock</tool_call>")), "call in another format"),
        (chat(user("?"), assistant("A", weight=0)), "all replies masked"),
        (chat(user("?"), assistant("A", weight=0.5)), "unreadable"),
        (chat(user("?"), assistant("A", weight=0), calls("Oslo")), "beside a masked reply"),
        (chat(user([{"type": "image_url"}]), assistant("A")), "unreadable"),
        ({"conversations": [user("?"), calls("Oslo") | {"content": "Wait."}]}, "undeclared function"),
        ({"question": "?"}, "not a conversation"),
    ],
)
def test_a_row_that_would_be_a_guess_is_rejected(convert, row, reason):
    assert convert(row) == ([], [reason])


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        (["USER: ?", "ASSISTANT: Sure." + END, CALL], ["?", f"Sure.\n{tag('Oslo')}"]),
        (["USER: ?", CALL.replace(": ", ": Sure. ", 1)], ["?", f"Sure.\n{tag('Oslo')}"]),
        (
            ["USER: Is ASSISTANT: a word?", "ASSISTANT: Like USER: is." + END],
            ["Is ASSISTANT: a word?", "Like USER: is."],
        ),
        ([f"USER: A ASSISTANT: B{END} USER: C", "ASSISTANT: D" + END], ["A", "B", "C", "D"]),
        (["USER: </functioncall><|im_end|>", "ASSISTANT: A" + END], ["</functioncall><|im_end|>", "A"]),
    ],
)
def test_glaives_quirks(convert, turns, expected):
    [record], reasons = convert(glaive(*turns))
    assert ([content for _, content, _ in record], reasons) == (expected, [])


def test_toolbench_steps_are_trained_once_each_with_their_functions(tmp_path):
    report = convert_functioncall([SAMPLE / "answers"], out=tmp_path)
    conversations = [read_turns(record.conversations) for _, record in read_records(tmp_path / "functioncall.jsonl")]
    targets = [(message, c.functions) for c in conversations for message in c.messages if message.loss]
    assert len(targets) == report.inputs["steps"].converted > len(conversations)
    assert all(message.calls[0].name in {f.name for f in functions} for message, functions in targets)
    assert list(Validation([tmp_path])) == []


def test_parquet_gives_no_nulls_for_the_keys_of_other_rows(convert, tmp_path):
    other = {"name": "add", "parameters": {"type": "object", "properties": {"a": {"type": "number"}}}}
    rows = [OPENAI, chat(user("Hi"), assistant("Hello"), tools=[{"type": "function", "function": other}]), FILLER]
    convert(*rows[:2])
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "in.parquet")
    (tmp_path / "broken.parquet").write_text("PAR1")
    report = convert_functioncall(
        [tmp_path / "in.parquet", tmp_path / "broken.parquet"], out=tmp_path / "other", augment="none"
    )
    assert (tmp_path / "other/functioncall.jsonl").read_bytes() == (tmp_path / "data/functioncall.jsonl").read_bytes()
    assert report.inputs["conversations"].rejected == {"unreadable": 1}


def test_a_hub_name_goes_through_datasets(convert, hub, tmp_path):
    convert(GLAIVE)
    hub.add("someone/glaive", {"glaive.json": json.dumps([GLAIVE]).encode()})

    def run(name):
        return kit("convert", "functioncall", name, "--out=hub", "--augment=none", prelude="", cwd=tmp_path)

    assert run("someone/glaive")[0] == 0
    assert (
        (tmp_path / "data/functioncall.jsonl").read_text().startswith((tmp_path / "hub/functioncall.jsonl").read_text())
    )
    assert json.loads((tmp_path / "hub/report.json").read_text())["sources"] == ["someone/glaive"]
    status, text = run("someone/else")
    assert (status, "is not a path, and the Hub" in text) == (2, True)


def test_no_request_is_both_trained_and_held_out(tmp_path):
    rows = [chat(user(ask), assistant(ask)) for number in range(100) for ask in (f"Item {number}?", f"item  {number}?")]
    (tmp_path / "in.json").write_text(json.dumps(rows))
    for _ in range(2):  # the second search of the folder must not find the first output
        report = convert_functioncall([tmp_path], out=tmp_path / "data", held_out=0.2)
    trained, held = (
        {record.conversations[1].content.split()[1] for _, record in read_records(tmp_path / "data" / name)}
        for name in ("functioncall.jsonl", "held-out.jsonl")
    )
    assert (trained & held, len(trained | held), report.held_out) == (set(), 100, 2 * len(held))
    assert (10 < len(held) < 30, report.inputs["conversations"].read) == (True, 200)


def test_a_data_folder_as_input_gives_its_training_records_alone(tmp_path):
    first = convert_functioncall([CONVERSATIONS], out=tmp_path / "first", held_out=0.3, augment="none")
    export_llamafactory(tmp_path / "first", tmp_path / "first")
    second = convert_functioncall([tmp_path / "first"], out=tmp_path / "second", augment="none")
    assert second.inputs["conversations"].read == second.records["functioncall"] == 124 - first.held_out < 124
    assert len({(tmp_path / name / "functioncall.jsonl").read_bytes() for name in ("first", "second")}) == 1


def test_toolgen_records_are_not_replaced(sample_data):
    with pytest.raises(UsageError, match="holds memorization records"):
        convert_functioncall([CONVERSATIONS], out=sample_data)


def test_the_real_files_convert_and_validate(functioncall_files, toolbench, tmp_path):
    sources = [*functioncall_files.glob("*.json*"), *(toolbench / n for n in ("answer", "reruns", "toolllama_sft"))]
    report = convert_functioncall(sorted(sources), out=tmp_path)
    assert report.inputs["conversations"].rejected == {
        "duplicate": 78,
        "not a conversation": 13,
        "turns out of order": 2,
    }
    assert (report.inputs["replies"].converted, report.inputs["steps"].converted) == (1855, 1114)
    assert list(Validation([tmp_path])) == []
