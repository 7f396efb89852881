"""Encode function-calling conversations in a model's native tool format, with its own Jinja chat template."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

from jinja2 import TemplateError
from msgspec.structs import replace

from toolgen_kit.models.codec import Codec
from toolgen_kit.models.encoded import as_ids
from toolgen_kit.records.call_formats import NATIVE_FORMATS, CallFormat
from toolgen_kit.records.model import Call, Conversation, Function, Message
from toolgen_kit.records.openai import write_chat
from toolgen_kit.storage.errors import DataError, MalformedCall, UsageError

_Messages = Sequence[dict[str, Any]]
_QUESTION = [{"role": "user", "content": "?"}]
_TODAY = date(2024, 7, 26)
"""Llama 3.2's template writes the date into the prompt. A fixed one, Llama 3.1's, keeps the ids the same every day."""
_THINK, _END_THINK = "<think>", "</think>"


class Inexpressible(DataError):
    """The tool format cannot express a conversation. The message names what it has, such as "parallel calls"."""


class NativeEncoder:
    """Gives the ids of the tokenizer's `apply_chat_template`, except that a control token in a text is plain text.

    Args:
        tokenizer: The model's tokenizer, which is used only to render its chat template.
        codec: The codec of that tokenizer.
        tool_format: A key of `NATIVE_FORMATS`.
        reply_text: Returns what is kept of a reply's text, which may be without its thought.
        thinks: Whether a reply's empty thought is trained, and not a part of the prompt.

    Raises:
        UsageError: The chat template does not write functions, calls and results in this format.
    """

    def __init__(
        self, tokenizer: Any, codec: Codec, tool_format: str, reply_text: Callable[[str], str], *, thinks: bool
    ) -> None:
        self._tokenizer, self._codec, self._reply_text, self._thinks = tokenizer, codec, reply_text, thinks
        self.call_format = self._find_format(tool_format)
        self._ending = self._render_reply({"role": "assistant", "content": "TEXT"}, False).rpartition("TEXT")[2]

    def prompt(self, conversation: Conversation, *, may_think: bool = False) -> list[int]:
        """Return the ids that precede the next reply. `may_think` is as in `Encoder.prompt`."""
        messages, tools = self._chat(conversation)
        return as_ids(self._encode(self._render(messages, tools, may_think and self._thinks, is_prompt=True)))

    def reply_start(self, text: str) -> list[int]:
        """Return the ids of a reply that starts with this text."""
        return as_ids(self._encode_reply(self._codec.mark_reply(text), False))

    def targets(self, conversation: Conversation) -> Iterator[tuple[bytes, bytes]]:
        """Yield the ids of the prompt and of the reply, for each reply that is trained.

        Each prompt is rendered by itself, as in inference, because a template may rewrite earlier turns: Qwen3's
        drops their thoughts, and Mistral's moves the functions to the user's last message.

        Raises:
            Inexpressible: The template refuses the conversation, or would lose or change a part of it.
        """
        for message in conversation.messages:
            if len(message.calls) > 1 and self.call_format.between is None:
                raise Inexpressible("parallel calls")
            if message.calls and self._reply_text(message.content).strip() and not self.call_format.allows_prose:
                raise Inexpressible("text beside a call")
        messages, tools = self._chat(conversation)
        names = [function.name for function in conversation.functions]
        for at, message in enumerate(conversation.messages, len(messages) - len(conversation.messages)):
            if message.loss:
                thinks = self._thinks or messages[at]["content"].startswith(_THINK)
                reply = self._render_reply(messages[at], thinks)
                self._require_calls(reply, message.calls, names)
                prompt = self._render(messages[:at], tools, thinks, is_prompt=True)
                yield self._encode(prompt), self._encode_reply(self._codec.mark_template(reply), thinks)

    def _chat(self, conversation: Conversation) -> tuple[_Messages, _Messages | None]:
        """Return the `messages` and `tools` for the template, with every text protected except a thought's tags."""
        chat = write_chat(
            Conversation(
                conversation.system.strip(),
                tuple(replace(function, strict=False) for function in conversation.functions),
                tuple(
                    replace(each, content=self._reply_text(each.content).lstrip()) if each.role == "assistant" else each
                    for each in conversation.messages
                ),
            )
        )
        for message in chat["messages"]:
            for call in message.get("tool_calls", ()):
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])  # templates want an object
        protect = self._codec.protect
        chat = json.loads(protect(json.dumps(chat, ensure_ascii=False)))
        for message in chat["messages"]:
            if message["role"] == "assistant" and message["content"].startswith(protect(_THINK)):
                for tag in (_THINK, _END_THINK):
                    message["content"] = message["content"].replace(protect(tag), tag, 1)
        return chat["messages"], chat.get("tools")

    def _render(self, messages: _Messages, tools: _Messages | None, thinks: bool, *, is_prompt: bool) -> str:
        options = {"add_generation_prompt": is_prompt, "enable_thinking": thinks, "strftime_now": _TODAY.strftime}
        try:
            return str(self._tokenizer.apply_chat_template(messages, tools, tokenize=False, **options))
        except TemplateError as error:
            raise Inexpressible(f"turns that the chat template refuses ({error})") from None

    def _render_reply(self, message: dict[str, Any], thinks: bool) -> str:
        """Return what the template writes for this reply after a prompt, with the end of its turn."""
        prompt = self._render(_QUESTION, None, thinks, is_prompt=True)
        text = self._render([*_QUESTION, message], None, thinks, is_prompt=False)
        if not text.startswith(prompt):
            raise Inexpressible("a reply that does not continue its prompt")
        return text[len(prompt) :]

    def _encode(self, rendered: str, reply: str = "") -> bytes:
        text = self._codec.mark_template(rendered) + reply
        return self._codec.encode([text])[text]

    def _encode_reply(self, marked: str, thinks: bool) -> bytes:
        """Encode a reply after a prompt, because SentencePiece would put a space before a text by itself."""
        prompt = self._render(_QUESTION, None, thinks, is_prompt=True)
        before, ids = self._encode(prompt), self._encode(prompt, marked)
        if not ids.startswith(before):
            raise Inexpressible("a reply that does not continue its prompt")
        return ids[len(before) :]

    def _require_calls(self, reply: str, calls: tuple[Call, ...], names: Sequence[str]) -> None:
        """Check that a server would read exactly these calls in a rendered reply."""
        text = self._codec.unprotect(reply.removesuffix(self._ending))
        start = self.call_format.start.search(text)
        with suppress(MalformedCall):
            if (self.call_format.read(text[start.start() :], names)[1] if start else ()) == calls:
                return
        raise Inexpressible("a reply that would be read differently")

    def _find_format(self, tool_format: str) -> CallFormat:
        """Render a sample, as a template that knows nothing of tools leaves them out without an error."""
        turns = Message("user", "?"), Message("assistant", "", (Call("f", {}),)), Message("tool", "RESULT")
        messages, tools = self._chat(Conversation("", (Function("f", "DESCRIPTION"),), turns))
        with suppress(Inexpressible, ValueError):  # transformers raises the latter if there is no template
            prompt, reply = self._render(messages, tools, False, is_prompt=True), self._render_reply(messages[1], False)
            for call_format in NATIVE_FORMATS[tool_format]:
                if "DESCRIPTION" in prompt and "RESULT" in prompt and reply.startswith(call_format.opening("f")):
                    return call_format
        raise UsageError(
            f"the model's chat template does not write tools in the {tool_format} format; "
            "name the format that it has, give the token step a `chat_template`, or remove `tool_format`",
            key="tool_format",
        )
