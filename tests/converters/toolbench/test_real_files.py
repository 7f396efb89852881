import json
from collections import Counter

from toolbench_files import lines

from toolgen_kit.converters.toolbench.convert import convert_toolbench
from toolgen_kit.records import names
from toolgen_kit.records.report import read_report
from toolgen_kit.validate.check import Validation


def test_every_input_is_accounted_for_and_the_output_validates(real_data):
    out, report = real_data, read_report(real_data)
    assert {unit: tally.read for unit, tally in report.inputs.items()} == {
        "tools": 12_300,
        "APIs": 46_802,
        "APIs in queries": 774,
        "queries": 1_110,
        "query-API pairs": 2_668,
        "trajectories": 489,
        "steps": 1_232,
    }
    assert len(lines(out / "rejected.jsonl")) == sum(t.read - t.converted for t in report.inputs.values())
    assert (report.tokens, report.records["retrieval"]) == (46_269 + 774 + 1, 2_650)
    assert list(Validation([out])) == []


def test_each_kept_call_is_trained_once_after_its_own_history(real_data, toolbench):
    out = real_data
    rejected = {line["source"] for line in lines(out / "rejected.jsonl")}
    expected = Counter()
    for path in [*toolbench.glob("answer/*/*.json"), *toolbench.glob("reruns/*/*.json")]:
        for number, messages in enumerate(json.loads(path.read_bytes())["answer_generation"].get("train_messages", [])):
            called = messages[-1].get("function_call")
            if called and f"{path.relative_to(toolbench)}:1 step {number + 1}" not in rejected:
                history = tuple(message["content"] for message in messages[2:] if message["role"] != "assistant")
                expected[history, called["name"], repr(list(json.loads(called["arguments"]).values()))] += 1

    functions = {
        api["token"]: names.function_name(names.Tool(api["tool_name"], api["api_name"]))
        for api in lines(out / "catalog.jsonl")
    } | {"<<Finish>>": "Finish"}
    found = Counter()
    for record in lines(out / "agent.jsonl"):
        turns, history = record["conversations"], ()
        for at, turn in enumerate(turns[2:], 2):
            if turn["loss"] and turn["content"] in functions:
                found[
                    history, functions[turn["content"]], repr(list(json.loads(turns[at + 2]["content"]).values()))
                ] += 1
            elif turn["role"] != "assistant" and not turn["content"].startswith(("Generate the", "Please give the")):
                history += (turn["content"],)
    assert found == expected


def test_toolllama_records_and_stabletoolbench_answers_convert(toolbench, tmp_path):
    answers = [toolbench / "toolllama_sft", toolbench / "stabletoolbench" / "answer"]
    queries = [toolbench / "test_instruction"]
    report = convert_toolbench(tools=[toolbench / "toolenv"], queries=queries, answers=answers, out=tmp_path)
    assert (report.inputs["trajectories"].read, report.inputs["steps"].read) == (10 + 6, 38 + 22)
    assert list(Validation([tmp_path])) == []
