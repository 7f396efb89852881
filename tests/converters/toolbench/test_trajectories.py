import json
import random
from collections import Counter

import pytest
from toolbench_files import (
    DONE,
    SHOP,
    answer,
    api,
    call,
    convert,
    prefixes,
    query,
    result,
    retry,
    targets,
    thought,
    tool,
)

from toolgen_kit.records.toolgen import SYSTEM_PROMPT

FIND, TOKEN = "find_for_shop", "<<Shop&&Find>>"
FINISHED = ["<<Finish>>", DONE["function_call"]["arguments"]]
DOCUMENTATION = (
    "Please give the input. Here is the documentation: {'name': '<<Shop&&Find>>', 'description': 'Finds it.', "
    "'required': [], 'optional': [{'name': 'id'}, {'name': 'startDate'}]}"
)


def test_a_trajectory_is_toolgens_dialogue_with_documented_argument_names(tmp_path):
    steps = prefixes(call(FIND, '{\n "is_id": "é", "startdate": 2}', "Look.\n"), result("seen"), DONE)
    (record,) = convert(tmp_path, answers=[answer(steps)]).agent
    assert record[:10] == [
        ("system", SYSTEM_PROMPT, False),
        ("user", "Q\nBegin!", False),
        ("assistant", "Look.", True),
        ("user", "Generate the action.", False),
        ("assistant", TOKEN, True),
        ("user", DOCUMENTATION, False),
        ("assistant", '{"id": "é", "startDate": 2}', True),
        ("tool", "seen", False),
        ("user", "Generate the action.", False),
        ("assistant", "<<Finish>>", True),
    ]
    assert record[11:] == [("assistant", FINISHED[1], True)]


def test_a_dropped_retry_prompt_starts_another_record(tmp_path):
    first = call(FIND, thought="Look.")
    data = convert(tmp_path, answers=[answer([[retry(), first], [first, result("seen"), DONE]])])
    assert targets(data.agent) == [["Look.", TOKEN, "{}"], FINISHED]
    assert data.agent[0][2] == ("user", "Try again.", False)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (call("buy_for_shop"), "unlisted function"),
        (call("<<made&&up>>"), "unlisted function"),
        (call("gone_for_shop"), "not in the catalog"),
        (call(FIND, '{"id": '), "arguments not a JSON object"),
        (call(FIND, "<<[1]>>"), "arguments not a JSON object"),
        (call(FIND, '{"id": NaN}'), "arguments not a JSON object"),
        (call(FIND, '{"colour": 1}'), "undocumented argument"),
        (call(FIND, '{"id": 1, "is_id": 2}'), "ambiguous argument"),
        (call("Finish", "{}"), "missing argument"),
        (call("Finish", '{"return_type": "give_answer"}'), "missing argument"),
        (call("Finish", '{"return_type": "maybe"}'), "invalid argument"),
    ],
)
def test_a_bad_step_is_history_and_never_a_target(tmp_path, bad, reason):
    steps = prefixes(bad | {"content": "Hm."}, result("error"), DONE)
    data = convert(tmp_path, [SHOP, tool("Shop", api("Buy"))], answers=[answer(steps, [FIND, "gone_for_shop"])])
    assert (targets(data.agent), data.reasons) == ([FINISHED], [reason])
    assert {("assistant", "Hm.", False), ("tool", "error", False)} < set(data.agent[0])


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        ([], "no action"),
        ([thought(None)], "no action"),
        ([result("from nowhere"), DONE], "turns out of order"),
        ([call(FIND), DONE], "turns out of order"),
        ([thought("One."), thought("Two.")], "second thought in a row"),
        ([thought("<<Finish>>")], "thought reads as a token"),
        ([DONE], "duplicate"),
    ],
)
def test_a_malformed_step_is_rejected(tmp_path, messages, reason):
    data = convert(tmp_path, answers=[answer([[DONE], messages])])
    assert (targets(data.agent), data.reasons) == ([FINISHED], [reason])


def test_giving_up_is_kept_unless_asked(tmp_path):
    steps = prefixes(call(FIND), result("down"), call("Finish", '{"return_type": "give_up_and_restart"}'))
    answers = [answer(steps), answer([[DONE]]), answer([])]
    assert len(convert(tmp_path, answers=answers).agent) == 2
    data = convert(tmp_path, answers=answers, keep_give_ups=False, system_prompt="Mine.")
    assert (targets(data.agent), data.agent[0][0]) == ([FINISHED], ("system", "Mine.", False))
    assert data.report.inputs["trajectories"].rejected == {"gave up": 1, "no messages": 1}


def test_parallel_calls_become_steps_each_with_its_own_result(tmp_path):
    calls = [{"id": f"c{n}", "function": {"name": FIND, "arguments": {"id": n}}} for n in (1, 2)]
    results = [{"role": "tool", "tool_call_id": f"c{n}", "content": f"r{n}"} for n in (2, 1)]
    steps = prefixes({"role": "assistant", "content": "Both.", "tool_calls": calls}, *results, DONE)
    wrapped = [{"type": "function", "function": {"name": FIND}}]
    data = convert(tmp_path, answers=[answer(steps, wrapped), answer(steps[:1], wrapped)])
    first = ["Both.", TOKEN, '{"id": 1}']
    assert targets(data.agent) == [[*first, TOKEN, '{"id": 2}', *FINISHED], first]
    assert [content for role, content, _ in data.agent[0] if role == "tool"] == ["r1", "r2"]
    assert data.reasons == ["turns out of order"]


def test_a_result_that_answers_no_call_is_not_passed_over(tmp_path):
    calls = [{"id": f"c{n}", "function": {"name": FIND, "arguments": {"id": n}}} for n in (1, 2)]
    results = [{"role": "tool", "tool_call_id": f"c{n}", "content": f"r{n}"} for n in (1, 9)]
    steps = prefixes({"role": "assistant", "tool_calls": calls}, *results, {"role": "user", "content": "On."}, DONE)
    data = convert(tmp_path, answers=[answer(steps), answer([[DONE]])])
    assert (targets(data.agent), data.reasons) == ([FINISHED], ["turns out of order"])


def listed(name, tool_name, description):
    text = (
        f'This is the subfunction for tool "{tool_name}", you can use this tool.The description of this function is: '
    )
    return {"name": name, "description": f'{text}"{description}"'}


@pytest.mark.parametrize(
    ("descriptions", "offered", "expected"),
    [
        (["By train."], [], "<<Bus&&Search trips>>"),
        (["Since reworded."], ["search-trips"], "<<Bus&&search-trips>>"),
        (["By coach."], ["search-trips", "Search trips"], "<<Bus&&search-trips>>"),
        (["Since reworded."], [], None),
        (["By train."], ["search-trips"], None),
        (["By train.", "By coach."], ["search-trips"], None),
    ],
)
def test_a_shared_function_name_is_settled_by_evidence_or_not_at_all(tmp_path, descriptions, offered, expected):
    name = "search_trips_for_bus"
    tools = [SHOP, tool("Bus", api("search-trips", "By coach."), api("Search trips", "By train."))]
    queries = [[query("Q", ("Shop", "Find"), offered=[("Bus", api_name) for api_name in offered])]]
    functions = [listed(name, "bus", description) for description in descriptions]
    data = convert(tmp_path, tools, queries, [answer(prefixes(call(name), result("r"), DONE), functions)])
    assert targets(data.agent) == [[expected, "{}", *FINISHED] if expected else FINISHED]
    assert data.reasons == ([] if expected else ["ambiguous function"])


def test_a_cut_name_is_not_given_to_the_wrong_api(tmp_path):
    name = "_scores_for_" + "t" * 52
    answers = [answer([[call(name)]], [listed(name, "t" * 52, day)]) for day in ("Today.", "Tomorrow.")]
    data = convert(tmp_path, [tool("t" * 52, api("today scores", "Today."))], answers=answers)
    assert (len(data.agent), data.rejected[0]["source"]) == (1, "answers/001.json:1 step 1")


@pytest.mark.parametrize("wrap", [list, lambda records: {"7": {"instances": records}}])
def test_toolllama_records_give_what_their_answer_file_gives(tmp_path, wrap):
    musing = "Not\nAction: this one."
    turns = [
        ("system", f"Specifically, you have access to the following APIs: {[{'name': FIND}]!r}"),
        ("user", "\nQ\nBegin!\n"),
        ("assistant", f'\nThought: {musing}\nAction: {FIND}\nAction Input: {{\n  "is_id": 1\n}}'),
        ("function", "seen"),
        ("assistant", f"\nThought: \nAction: Finish\nAction Input: {FINISHED[1]}"),
    ]
    records = [{"conversations": [{"from": f, "value": v} for f, v in turns[:end]]} for end in (3, 5)]
    same = answer(prefixes(call(FIND, '{"is_id": 1}', musing), result("seen"), DONE))
    assert convert(tmp_path / "a", answers=[wrap(records)]).agent == convert(tmp_path / "b", answers=[same]).agent


def expected_pairs(messages):
    """One list of ToolBench's, turned into (context, target) pairs straight from the format's description."""
    context, found = ["Q\nBegin!"], []
    for message in messages:
        found, called = [], message.get("function_call")
        if message["content"]:
            found.append((tuple(context), message["content"]))
            context.append(message["content"])
        if called:
            context.append("Generate the action.")
            found.append((tuple(context), TOKEN))
            context += [TOKEN, DOCUMENTATION]
            found.append((tuple(context), called["arguments"]))
            context.append(called["arguments"])
    return [] if called and called["arguments"] == "broken" else found


def test_folded_records_hold_the_pairs_of_the_unfolded_steps_each_once(tmp_path):
    rng, answers, expected = random.Random(0), [], Counter()
    for _ in range(200):
        history, lists = [], []
        for _ in range(rng.randint(1, 6)):
            mark = str(rng.random())
            history = [message for message in history if message["role"] != "user" or rng.random() < 0.5]
            history += [retry()] * (rng.random() < 0.4)
            arguments = "broken" if rng.random() < 0.2 else json.dumps({"id": mark})
            if rng.random() < 0.3:
                history.append(thought(mark))
                lists += [list(history)] * (rng.random() < 0.7)
                history.append(call(FIND, arguments))
            else:
                history.append(call(FIND, arguments, rng.choice([mark, None])))
            lists.append(list(history))
            history.append(result(mark))
        answers.append(answer(lists))
        expected.update(pair for messages in lists for pair in expected_pairs(messages))

    records = convert(tmp_path, answers=answers).agent
    texts = [[content for _, content, _ in record] for record in records]
    found = Counter(
        (tuple(text[1:at]), text[at])
        for record, text in zip(records, texts, strict=True)
        for at, (_, _, loss) in enumerate(record)
        if loss
    )
    assert found == expected
    assert len(records) < sum(len(a["answer_generation"]["train_messages"]) for a in answers) / 2
