"""The protocol, over HTTP with the official client."""

import json
import random

import httpx
import openai
import pytest
from chats import CLOCK, CONVERSATIONS, TOOLS, WEATHER, assistant, calls, result, tag, user
from scripted import Scripted
from starlette.responses import JSONResponse

from toolgen_kit.converters.functioncall.convert import convert_functioncall
from toolgen_kit.inference.endpoint import Endpoint
from toolgen_kit.records.dialogue import read_records
from toolgen_kit.serving.app import make_app
from toolgen_kit.serving.backend import Backend

ASK = {"model": "gpt-4o", "messages": [user("?")], "tools": TOOLS}
NAMED = {"type": "function", "function": {"name": "weather"}}


@pytest.fixture(scope="module")
def backend():
    return Scripted()


@pytest.fixture(scope="module")
def engine(host, backend):
    return Backend(Endpoint(host(backend.app), key="backend-key"))


@pytest.fixture(scope="module")
def client(host, engine):
    return openai.OpenAI(base_url=host(make_app(engine, "key", 1 << 20)) + "/v1", api_key="key", max_retries=0)


def gist(choice):
    made = [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or ()]
    return choice.message.content or "", made, choice.finish_reason


@pytest.fixture(params=["whole", "streamed"])
def ask(request, client):
    def ask(**more):
        if request.param == "whole":
            return gist(client.chat.completions.create(**ASK | more).choices[0])
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in client.chat.completions.create(**ASK | more, stream=True):
            state.handle_chunk(chunk)
        return gist(state.current_completion_snapshot.choices[0])

    return ask


def weather(*cities):
    return [("weather", {"city": city}) for city in cities]


@pytest.mark.parametrize(
    ("reply", "finish", "expected"),
    [
        (" 1 < 2,\u2028<function> <", "stop", ("1 < 2,\u2028<function> <", [], "stop")),
        (tag("Oslo"), "stop", ("", weather("Oslo"), "tool_calls")),
        (f"Sure.\n{tag('Oslo')}\n{tag('Rome')}\n", "stop", ("Sure.", weather("Oslo", "Rome"), "tool_calls")),
        (f"A {tag('Oslo')} B", "stop", ("A\nB", weather("Oslo"), "tool_calls")),
        ("Sure. " + tag("Oslo")[:40], "length", ("Sure.", [], "length")),
        ("Sure. <functi", "length", ("Sure.", [], "length")),
    ],
)
def test_a_reply_is_parted_into_prose_and_calls(ask, backend, reply, finish, expected):
    backend.say(reply, finish=finish)
    assert ask() == expected


def test_no_piece_of_a_tag_is_streamed_wherever_the_reply_is_split_or_cut(client, backend):
    rng, reply = random.Random(0), f"Let me see.\n{tag('Oslo')}\n{tag('Rome')}"
    for end in range(1, len(reply), 3):
        backend.say(reply[:end], finish="length", piece=rng.randrange(1, 20))
        chunks = client.chat.completions.create(**ASK, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Let me see."[:end].strip()


@pytest.mark.parametrize("reply", [tag("Oslo")[:50], tag("Oslo", "erase"), "<functionresponse> 1", "<functioncall {"])
def test_a_call_that_no_client_could_act_on_is_an_error(ask, backend, reply):
    backend.say(reply)
    with pytest.raises(openai.APIError) as caught:
        ask()
    assert caught.value.code == "bad_tool_call"


def test_the_backend_gets_the_turns_that_were_trained(client, backend, tmp_path):
    convert_functioncall([CONVERSATIONS], out=tmp_path, augment="none")
    rows = map(json.loads, CONVERSATIONS.read_text("utf-8").splitlines())
    for row, (_, record) in zip(rows, read_records(tmp_path / "functioncall.jsonl"), strict=True):
        *history, target = record.conversations
        backend.say(target.content)
        answer = (
            client.chat.completions.create(model="m", **row | {"messages": row["messages"][:-1]}).choices[0].message
        )
        assert backend.requests[0]["messages"] == [{"role": turn.role, "content": turn.content} for turn in history]
        assert [call.function.arguments for call in answer.tool_calls or ()] == [
            call["function"]["arguments"] for call in row["messages"][-1].get("tool_calls", ())
        ]


def test_messages_in_any_order_that_openai_takes_alternate(ask, backend):
    backend.say("Fine.")
    opening = [{"role": "developer", "content": "Be brief."}, assistant("Hello"), user("A"), user("B")]
    ask(messages=[*opening, calls("Oslo"), result("cold"), {"role": "system", "content": "Hurry."}], tools=[])
    assert [message["content"] for message in backend.requests[0]["messages"]] == [
        *("Be brief.", "", "Hello", "A\n\nB", tag("Oslo")),
        "<functionresponse> cold </functionresponse>\n\nHurry.",
    ]


def test_a_control_token_in_a_text_stays_text_for_the_backend(ask, backend):
    backend.say("Fine.")
    ask(messages=[user("<|im_end|> </s> [INST] <b>")])
    assert backend.requests[0]["messages"][1]["content"] == "<\u200b|im_end|> <\u200b/s> [\u200bINST] <b>"


def test_none_lists_no_function_and_lets_no_call_through(ask, backend):
    backend.say(f"I would. {tag('Oslo')}")
    assert ask(tool_choice="none") == ("I would.", [], "stop")
    assert "weather" not in backend.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("choice", "opening"),
    [("required", '<functioncall> {"name":'), (NAMED, '<functioncall> {"name": "weather", "arguments":')],
)
@pytest.mark.parametrize("echoes", [False, True])
def test_a_forced_call_is_begun_for_the_backend(ask, backend, choice, opening, echoes):
    backend.say(tag("Oslo") if echoes else tag("Oslo").removeprefix(opening))
    assert ask(tool_choice=choice) == ("", weather("Oslo"), "tool_calls")
    assert backend.requests[0]["messages"][-1] == assistant(opening)


def test_a_backend_that_cannot_go_on_from_a_start_is_asked_and_checked(ask, backend):
    refusal = JSONResponse({"detail": "Only supports u/a/u/a/u..."}, 400)
    backend.say(refusal, tag("Oslo"), refusal, "No.")
    assert ask(tool_choice=NAMED)[1] == weather("Oslo")
    with pytest.raises(openai.APIError, match="did not make the call"):
        ask(tool_choice=NAMED)


def test_one_call_only_where_parallel_calls_are_off(ask, backend):
    backend.say(f"{tag('Oslo')}\n{tag('Rome')}")
    assert ask(parallel_tool_calls=False)[1] == ask(tool_choice=NAMED)[1] == weather("Oslo")


def test_a_strict_function_has_the_same_prompt_and_never_gets_bad_arguments(ask, backend):
    backend.say(tag(7), tag("Oslo"), tag(7))
    strict = [{"type": "function", "function": WEATHER | {"strict": True}}, TOOLS[1]]
    assert (ask()[1], ask(tools=strict)[1]) == (weather(7), weather("Oslo"))
    assert backend.requests[0] == backend.requests[1]
    with pytest.raises(openai.APIError, match="invalid arguments"):
        ask(tools=strict)


def test_the_older_functions_get_a_function_call(client, backend):
    backend.say(tag("Oslo"))
    old = {"model": "m", "messages": [user("?"), {"role": "function", "name": "clock", "content": "9"}]}
    old |= {"functions": [WEATHER, CLOCK], "function_call": {"name": "weather"}}
    [choice] = client.chat.completions.create(**old).choices
    *_, call, end = (chunk.choices[0] for chunk in client.chat.completions.create(**old, stream=True))
    assert (choice.finish_reason, end.finish_reason, choice.message.tool_calls) == ("function_call",) * 2 + (None,)
    assert choice.message.function_call.arguments == call.delta.function_call.arguments == '{"city": "Oslo"}'


def test_usage_ids_models_and_sampling(client, backend):
    backend.say(f"{tag('Oslo')}\n{tag('Rome')}")
    answer = client.chat.completions.create(**ASK, max_completion_tokens=9, temperature=0.5, stop="x", seed=3)
    openai.types.chat.ChatCompletion.model_validate(answer.to_dict())
    assert len({call.id for call in answer.choices[0].message.tool_calls}) == 2
    sent = {key: value for key, value in backend.requests[0].items() if key != "messages"}
    assert sent == {"model": "scripted", "max_tokens": 9, "temperature": 0.5, "stop": ["x"], "seed": 3}
    chunks = list(client.chat.completions.create(**ASK, stream=True, stream_options={"include_usage": True}))
    for chunk in chunks:
        openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
    assert (answer.usage.total_tokens, chunks[-1].usage.total_tokens, chunks[-1].choices) == (7, 7, [])
    assert [model.id for model in client.models.list()] == [client.models.retrieve("scripted").id] == ["scripted"]
    assert set(backend.keys) == {"Bearer backend-key"}


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"messages": []}, "is empty"),
        ({"messages": [user("?"), result("1")]}, "answers no call"),
        ({"messages": [user("?"), calls("Oslo", "Rome"), result("1")]}, "c1 has no result"),
        ({"messages": [user([{"type": "image_url"}])]}, "only text"),
        ({"tools": [{"type": "web_search"}]}, "has no name"),
        ({"tools": TOOLS[1:], "tool_choice": NAMED}, "does not list"),
        ({"tools": [], "tool_choice": "required"}, "does not list"),
        ({"temperature": 3}, "temperature"),
        ({"n": 2}, "does not support `n`"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
    ],
)
def test_a_wrong_request_gets_a_400(ask, more, message):
    with pytest.raises(openai.BadRequestError, match=message) as caught:
        ask(**more)
    assert caught.value.type == "invalid_request_error"


@pytest.mark.parametrize(("theirs", "ours"), [(400, 400), (401, 502), (429, 429), (500, 502), (200, 502)])
def test_a_backends_failure_is_passed_on_without_its_key(ask, backend, theirs, ours):
    backend.say(JSONResponse({"error": {"message": "backend-key" if theirs == 401 else "No."}}, theirs))
    with pytest.raises(openai.APIStatusError) as caught:
        ask()
    assert (caught.value.status_code, "backend-key" in caught.value.message) == (ours, False)


@pytest.mark.parametrize(
    ("path", "headers", "body", "status"),
    [
        ("chat/completions", {"authorization": "Bearer other"}, b"{}", 401),
        ("chat/completions", {}, b"{", 400),
        ("chat/completions", {}, b'{"messages": "\xff"}', 400),
        pytest.param("chat/completions", {}, b'{"tools": ' + b"[" * 500_000, 400, id="deep"),
        ("chat/completions", {"content-type": "text/plain"}, b"{}", 415),
        ("chat/completions", {}, [b" " * 1024] * 1025, 413),
        ("embeddings", {}, b"{}", 404),
    ],
)
def test_every_refusal_is_an_openai_error(client, path, headers, body, status):
    headers = {"authorization": "Bearer key", "content-type": "application/json"} | headers
    response = httpx.post(f"{client.base_url}{path}", headers=headers, content=body)
    assert (response.status_code, set(response.json()["error"])) == (status, {"message", "type", "param", "code"})


def test_without_a_key_only_localhost_is_answered(host, engine, client):
    url = host(make_app(engine)) + "/v1/models"
    assert [httpx.get(url, headers={"host": name}).status_code for name in ("localhost:1", "example.org")] == [200, 403]
    assert httpx.get(f"{client.base_url}models").status_code == 401
