"""`missing-argument`: take a required value out of a request. The reply asks for it, and then makes the call.

A value is taken only from an English phrase that can go, or be made vague, without breaking its sentence. The wording
is model-written.
"""

import re
from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

from toolgen_kit.converters.functioncall.augment.opening import Opening, read_opening, require_free_reply
from toolgen_kit.converters.functioncall.augment.pool import FunctionPool
from toolgen_kit.converters.functioncall.augment.topics import Topic, parameters_of, required_of
from toolgen_kit.converters.functioncall.augment.words import topic_words
from toolgen_kit.converters.functioncall.stated import unstated_arguments
from toolgen_kit.converters.ledger import Rejected
from toolgen_kit.records.examples import split_identifiers
from toolgen_kit.records.model import Conversation, Message
from toolgen_kit.records.schemas import Schema

# These start like the refusals of `no-function`, for the reason given there.
_QUESTIONS = (
    "I can help with that. Could you tell me the {}?",
    "I need the {} for that. What is it?",
    "I can do that once I know the {}.",
    "I am missing one detail: what is the {}?",
    "I'm happy to help. Can you provide the {}?",
    "I need to know the {} before I go ahead.",
)
_ANSWERS = ("{value}", "It's {value}.", "The {label} is {value}.", "Use {value}.", "Sure, it is {value}.")
_VAGUE = ("a certain", "a particular")

_UNITS = r"%| (?:percent|dollars|euros|kg|kilograms|pounds|cm|(?:kilo)?meters|km|miles|minutes|hours|days|months|years)"
_PREPOSITION = r"(?:in|for|of|to|from|at|on|with|near)"
_SENTENCE_END = r"(?=[.?!](?:\s+[A-Z]|$)|$)"
_BARE_NOUN = re.compile(r"\b(?:for|of|to|about) (?!the |an? |my )(?:[a-z]+ )?[a-z]+$")
"""A noun that needs the phrase after it, as in "for patient with ID 7"."""
_IS_OPTIONAL = re.compile(r"\b(?:default|optional|if (?:not|omitted|empty|any)|leave)", re.IGNORECASE)
_IS_TIME = re.compile(r"\b(?:date|time|day|month|year|period|season)\b")
_FOLLOWS_FROM_OTHERS = re.compile(
    r"\b(?:country|state|region|city|continent|zone|year|author|artist|director|genre|species|category|type|brand|make"
    r"|platform|sport|league|unit|format|source)\b"
)
"""Parameters that another value may imply, as a title implies its author."""


class _Gap(NamedTuple):
    request: str
    label: str
    """What to call the parameter in a question."""
    value: str
    """The value as the request spelled it, with its quotes or its unit."""


def without_argument(conversation: Conversation, pool: FunctionPool, random: Random) -> Conversation:
    opening = read_opening(conversation, pool)
    require_free_reply(opening)
    if len(opening.calls) > 1 or opening.language != "en":
        raise Rejected("several calls" if opening.language == "en" else "not English")
    [call], [function] = opening.calls, opening.called
    if name := next(unstated_arguments(call, function, opening.request), None):
        raise Rejected("unstated argument", name)
    if not (gaps := list(_gaps(opening, pool.topic(function), random))):
        raise Rejected("no removable value")
    gap = random.choice(gaps)
    if any(pool.topic(other).touches(topic_words(gap.request)) for other in opening.functions if other != function):
        raise Rejected("related function", "it might serve the request without that value")
    messages = (
        Message("user", gap.request),
        Message("assistant", random.choice(_QUESTIONS).format(gap.label), loss=True),
        Message("user", random.choice(_ANSWERS).format(label=gap.label, value=gap.value)),
        Message("assistant", "", opening.calls, loss=True),
    )
    return Conversation(opening.system, opening.functions, messages)


def _gaps(opening: Opening, topic: Topic, random: Random) -> Iterator[_Gap]:
    """Yield a shortened request for each argument that could then be neither read nor guessed."""
    [call], function = opening.calls, topic.function
    for name, schema in parameters_of(function).items():
        value, label = call.arguments.get(name), _label(name)
        if not (name in required_of(function) and label and _must_be_asked(value, schema)):
            continue
        if len(call.arguments) > 1 and _FOLLOWS_FROM_OTHERS.search(label):
            continue
        if gap := _cut(opening.request, str(value), label, topic, random):
            rest = f"{opening.system} {gap.request}"
            is_left = str(value).lower() in rest.lower() or topic_words(str(value)) & topic_words(rest)
            others = set(unstated_arguments(call, function, gap.request)) - {name}
            if not is_left and not others and topic.subject & topic_words(gap.request):
                yield gap


def _label(name: str) -> str | None:
    """Return a parameter's name as a singular noun, or None if it does not read as one, like `q` or `to_city`."""
    label = re.sub(r"\bid\b", "ID", split_identifiers(name).lower())
    is_noun = re.fullmatch(r"(?:[a-z]{3,} ){0,2}(?:[a-z]{3,}|ID)", label) and not re.search(
        r"(?:[^su]s|data|information|description)$|^from\b", label
    )
    return label if is_noun else None


def _must_be_asked(value: Any, schema: Schema) -> bool:
    is_plain = isinstance(value, str | int | float) and not isinstance(value, bool) and value != ""
    has_own_value = "default" in schema or "const" in schema or schema.get("enum") == [value]
    return is_plain and not has_own_value and not _IS_OPTIONAL.search(str(schema.get("description", "")))


def _cut(request: str, value: str, label: str, topic: Topic, random: Random) -> _Gap | None:
    """Remove the phrase that gives a value, or make it vague."""
    spelled = rf"""(?P<value>"{re.escape(value)}"|'{re.escape(value)}'|\$?{re.escape(value)}(?:{_UNITS})?)"""
    if value.islower() and value.replace(" ", "").isalpha():  # a common word may be the very subject of its sentence
        spelled = rf"""(?P<value>"{re.escape(value)}"|'{re.escape(value)}')"""
    noun = rf"(?i:(?:{label}|{label.split()[-1]}))"

    def replaced(match: re.Match[str], text: str) -> _Gap | None:
        is_quoted = request[: match.start()].count('"') % 2 or ":" in request[: match.start()]
        return (
            None if is_quoted else _Gap(request[: match.start()] + text + request[match.end() :], label, match["value"])
        )

    # Left out, a date would mean today.
    if not _IS_TIME.search(label):
        for phrase in (
            rf"(?<=[.?!]) (?:The|My|Its) (?:\w+ )?{noun} (?:is|was) {spelled}\.(?= [A-Z]|$)",
            rf",? and (?:the|my|its) (?:\w+ )?{noun} (?:is|was) {spelled}{_SENTENCE_END}",
            rf",? (?:with|using) (?:the |an? )?{noun} (?:of )?{spelled}{_SENTENCE_END}",
        ):
            if (match := re.search(phrase, request)) and not _BARE_NOUN.search(request[: match.start()]):
                return replaced(match, "")
        match = re.search(rf"(?P<before>\w+) (?:in|for|of|at|near) {spelled}{_SENTENCE_END}", request)
        if match and topic_words(match["before"]) & topic.subject:
            return replaced(match, match["before"])
    after = rf"(?:{_SENTENCE_END}|(?= (?:{_PREPOSITION}|using) ))"
    if match := re.search(
        rf"(?<!located )\b(?P<before>{_PREPOSITION}) (?:(?:the |an? )?{noun} (?:of )?)?{spelled}{after}", request
    ):
        vague = "date" if label.endswith("date") else label
        return replaced(match, f"{match['before']} {random.choice(_VAGUE)} {vague}")
    return None
