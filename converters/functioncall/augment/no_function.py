"""`no-function`: a request whose function is not listed, and a reply that says so. The wording is model-written."""
# ruff: noqa: RUF001  (Chinese punctuation)

from itertools import islice
from random import Random

from toolgen_kit.converters.functioncall.augment.opening import read_opening, require_free_reply
from toolgen_kit.converters.functioncall.augment.pool import FunctionPool
from toolgen_kit.converters.functioncall.augment.topics import Topic
from toolgen_kit.converters.functioncall.augment.words import topic_words
from toolgen_kit.converters.ledger import Rejected
from toolgen_kit.records.model import Conversation, Message

# Every call starts with the same token, and greedy decoding takes the likeliest first token. So these share their first
# word too: with eight different ones, a model that was 70% sure that no function fits still made a call.
_STATEMENTS = {
    "en": (
        "I don't have a function for that.",
        "I can't do that with any of my functions.",
        "I'm sorry, but none of the available functions fits this request.",
        "I have no tool for this.",
        "I'm sorry, but the functions I have are for other tasks.",
        "I wasn't given a function for this.",
        "I see no suitable function in my list.",
        "I'm afraid my tools can't help with this one.",
    ),
    "zh": (
        "抱歉，我没有能处理这个请求的函数。",
        "抱歉，现有的函数都做不到这一点。",
        "抱歉，我没有合适的工具。",
        "抱歉，这需要一个我目前没有的函数。",
        "抱歉，我能用的工具都是做其他事情的。",
    ),
}
_OFFERS = {
    "en": (
        "",
        " Is there anything else I can do for you?",
        " Let me know if you need something else.",
        " You may need another service for it.",
        " Can I help with something different?",
    ),
    "zh": ("", "还有其他我可以帮忙的吗？", "如果有别的需要，请告诉我。", "您可能需要使用其他服务。"),
}


def without_function(conversation: Conversation, pool: FunctionPool, random: Random) -> Conversation:
    """Replace every function that is related to the first request. The list keeps its length, which would be a hint."""
    opening = read_opening(conversation, pool)
    require_free_reply(opening)
    needed, request = list(map(pool.topic, opening.called)), topic_words(opening.request)

    def is_useless(topic: Topic) -> bool:
        return not topic.touches(request) and not any(map(topic.is_related, needed))

    functions = [function for function in opening.functions if is_useless(pool.topic(function))]
    names = {function.name for function in opening.functions}
    others = (each for each in pool.near_misses(needed, opening.language, is_useless, random) if each.name not in names)
    functions += islice(others, len(opening.functions) - len(functions))
    if not functions:
        raise Rejected("no unrelated function")
    random.shuffle(functions)
    reply = random.choice(_STATEMENTS[opening.language]) + random.choice(_OFFERS[opening.language])
    messages = Message("user", opening.request), Message("assistant", reply, loss=True)
    return Conversation(opening.system, tuple(functions), messages)
