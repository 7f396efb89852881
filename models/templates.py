"""Look up LLaMA-Factory's chat templates, and tell what they write."""

import copy
from contextlib import suppress
from itertools import chain
from typing import Any

from jinja2 import TemplateError

from toolgen_kit.pinned.template_module import templates
from toolgen_kit.storage.errors import UsageError

_RESULT_TAGS = "<tool_response></tool_response>"
"""Control tokens of Qwen's and others' tokenizers, also under a template that does not write them, such as chatml."""


class TextTokenizer:
    """A tokenizer that returns its text, to capture the strings that a template would encode."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def encode(self, text: str, add_special_tokens: bool) -> list[str]:
        return [text]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokenizer, name)


def load_template(name: str | None, tokenizer: Any) -> Any:
    """Return a copy of LLaMA-Factory's template of this name. Without a name, parse the tokenizer's chat template."""
    return _parse_chat_template(tokenizer) if name is None else named_template(name)


def named_template(name: str) -> Any:
    if name not in templates().TEMPLATES:
        raise UsageError(
            f"LLaMA-Factory has no template {name!r}; it has llama3, qwen, chatml, mistral and others", key="template"
        )
    return copy.copy(templates().TEMPLATES[name])


def is_reasoning(template: Any) -> bool:
    """Tell whether the template starts each reply with a thought, such as a `<think>` block."""
    return isinstance(template, templates().ReasoningTemplate)


def fixed_text(template: Any) -> str:
    """Return all that the template writes around turns, thoughts, calls and results."""
    formatters = (formatter for name, formatter in vars(template).items() if name.startswith("format_"))
    slots = (str(slot) for formatter in formatters for slot in formatter.slots)
    return "\n".join([*slots, *template.thought_words, *template.tool_call_words, _RESULT_TAGS])


def lacking_stop_words(name: str, tokenizer: Any) -> list[str]:
    """Return the tokens that LLaMA-Factory would add to the tokenizer for this template, without adding their rows."""
    return [word for word in named_template(name).stop_words if tokenizer.backend_tokenizer.token_to_id(word) is None]


def writes_stop_word(name: str, word: str) -> bool:
    """Tell whether the template writes this stop word. It may only stop at it, as llama3 does at `<|eom_id|>`."""
    template = named_template(name)
    return word in fixed_text(template) or (template.replace_eos and word == template.stop_words[0])


def _parse_chat_template(tokenizer: Any) -> Any:
    """Parse the tokenizer's chat template. LLaMA-Factory's parser is a heuristic, so the result is checked."""
    probe = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user")]
    with suppress(ValueError, TemplateError):
        template = templates().parse_template(tokenizer)
        pieces = chain.from_iterable(template._encode(TextTokenizer(tokenizer), probe[1:], "system", None))
        if "".join(pieces) == tokenizer.apply_chat_template(probe, add_generation_prompt=True, tokenize=False):
            return template
    raise UsageError("the model has no usable chat template; give LLaMA-Factory's name for it as --template")
