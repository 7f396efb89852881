"""Builders of OpenAI messages and glaive rows."""

import json

from toolbench_files import ROOT

CONVERSATIONS = ROOT / "examples" / "functioncall-sample" / "conversations.jsonl"
WEATHER = {
    "name": "weather",
    "description": "Today's weather",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
CLOCK = {"name": "clock"}
TOOLS = [{"type": "function", "function": function} for function in (WEATHER, CLOCK)]


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def calls(*cities, name="weather", **more):
    listed = [{"name": name, "arguments": json.dumps({"city": city})} for city in cities]
    return assistant(None, tool_calls=[{"id": f"c{n}", "function": call} for n, call in enumerate(listed)], **more)


def result(content, number=0):
    return {"role": "tool", "tool_call_id": f"c{number}", "content": content}


def tag(city, name="weather"):
    return f"""<functioncall> {{"name": "{name}", "arguments": '{json.dumps({"city": city})}'}} </functioncall>"""


def glaive(*turns, functions=(WEATHER, CLOCK)):
    system = "SYSTEM: You are a helpful assistant with access to the following functions. Use them if required -\n"
    system += "".join(json.dumps(function, indent=4) + "\n\n" for function in functions)
    return {"system": system, "chat": "\n\n\n".join(turns) + "\n\n\n"}
