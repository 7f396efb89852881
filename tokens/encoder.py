"""Turn records into token ids and labels, under a template of LLaMA-Factory's."""

import copy
import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, takewhile
from typing import Any, NamedTuple

import numpy as np
from jinja2 import TemplateError
from llamafactory.data.template import TEMPLATES, ReasoningTemplate, parse_template
from numpy.typing import NDArray
from tokenizers import AddedToken
from tokenizers.decoders import DecodeStream

from toolgen_kit.records.dialogue import as_chat
from toolgen_kit.records.errors import DataError, UsageError
from toolgen_kit.records.model import Turn
from toolgen_kit.records.toolgen import tool_tokens

IGNORE = -100
_SLOT = "\ue000"


class Encoded(NamedTuple):
    ids: NDArray[np.int32]
    labels: NDArray[np.int32]


class _Transcriber:
    """Stands in for the tokenizer, so that a template yields the very strings that it would have encoded."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def encode(self, text: str, add_special_tokens: bool) -> list[str]:
        return [text]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokenizer, name)


class Encoder:
    """The ids are LLaMA-Factory's, except that text stays text: `<|im_end|>` in a query is spelled out.

    To that end special tokens are switched off, and the template's own are written as aliases that no text can hold.
    The encoder takes the tokenizer over. Without a `template`, it follows the tokenizer's chat template.
    """

    def __init__(self, tokenizer: Any, template: str | None, default_system: str | None = None) -> None:
        self._template = _template(tokenizer, template, default_system)
        self._template.fix_special_tokens(tokenizer)
        self._transcriber = _Transcriber(tokenizer)
        self.pad_id: int = tokenizer.pad_token_id
        self.stop_ids: set[int] = set(self._template.get_stop_token_ids(tokenizer))
        self._backend = backend = tokenizer.backend_tokenizer
        backend.no_padding()
        backend.no_truncation()

        added = backend.get_added_tokens_decoder()
        self._ordinary = {token.content for token in added.values() if not token.special}
        special = {id_: token for id_, token in added.items() if token.special}
        nonce = uuid.uuid4().hex
        self._aliases = {token.content: f"<{nonce}{id_}>" for id_, token in special.items()}
        self._special = re.compile("|".join(map(re.escape, sorted(self._aliases, key=len, reverse=True))))
        backend.add_tokens(
            [
                AddedToken(self._aliases[t.content], lstrip=t.lstrip, rstrip=t.rstrip, normalized=t.normalized)
                for t in special.values()
            ]
        )
        backend.encode_special_tokens = True
        alias_ids = [backend.token_to_id(alias) for alias in self._aliases.values()]
        self._real_ids = np.arange(max(alias_ids) + 1, dtype=np.int32)
        self._real_ids[alias_ids] = list(special)
        self._layout = cache(self._make_layout)

    def require_tokens(self, turns: Sequence[Turn]) -> None:
        for index, token in tool_tokens(turns):
            if token not in self._ordinary:
                raise DataError(
                    f"turn {index + 1} names {token!r}, which is not an ordinary token of the model; "
                    "run `toolgen-kit tokens init` with this data's tokens.txt, and train its output"
                )

    def encode(self, dialogues: Sequence[Sequence[Turn]]) -> list[Encoded]:
        """Labels cover each trained turn with the template's end of turn, and nothing else."""
        plans = []
        for turns in dialogues:
            system, chat = as_chat(turns)
            contents = [system, *(turn.content for turn in chat)]
            plans.append(
                [
                    (piece.format(*contents) if isinstance(piece, str) else piece, turn.loss)
                    for turn, pieces in zip(chat, self._layout(bool(system), len(chat)), strict=True)
                    for piece in pieces
                ]
            )
        texts = list({piece for plan in plans for piece, _ in plan if isinstance(piece, str)})
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        known: dict[str | int, list[int]] = {text: e.ids for text, e in zip(texts, encodings, strict=True)}

        encoded = []
        for plan in plans:
            parts = [known[piece] if isinstance(piece, str) else [piece] for piece, _ in plan]
            ids = self._real_ids[np.fromiter(chain.from_iterable(parts), np.int32)]
            trained = np.repeat([loss for _, loss in plan], [len(part) for part in parts])
            encoded.append(Encoded(ids, np.where(trained, ids, IGNORE).astype(np.int32)))
        return encoded

    def prompt(self, turns: Sequence[Turn]) -> list[int]:
        """The ids that precede a reply to these turns in training."""
        ids, labels = self.encode([[*(Turn(turn.role, turn.content) for turn in turns), Turn("assistant", "", True)]])[
            0
        ]
        return [int(id_) for id_ in ids[labels == IGNORE]]

    def reply_start(self, text: str) -> list[int]:
        """The ids of a reply that starts with this text, without the end of the turn."""
        labels = self.encode([[Turn("user", ""), Turn("assistant", text, True)]])[0].labels
        return list(takewhile(lambda id_: id_ not in self.stop_ids, labels[labels != IGNORE].tolist()))

    def highest_template_id(self) -> int:
        return int(self.encode([[Turn("system", "."), Turn("user", ""), Turn("assistant", "")]])[0].ids.max())

    def stream_decoder(self) -> Callable[[int], str]:
        """Gives the text that each next id completes."""
        stream = DecodeStream(skip_special_tokens=True)
        return lambda id_: stream.step(self._backend, id_) or ""

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._backend.decode(ids, skip_special_tokens=False))

    def _make_layout(self, has_system: bool, turns: int) -> list[list[str | int]]:
        """For each turn, ids and format strings: `{0}` is the system prompt and `{n}` the content of turn n."""
        slots = [f"{_SLOT}{number}{_SLOT}" for number in range(turns + 1)]
        messages = [{"role": "user" if n % 2 else "assistant", "content": slots[n]} for n in range(1, turns + 1)]
        pairs = self._template.encode_multiturn(self._transcriber, messages, slots[0] if has_system else None)
        return [[self._format(p) if isinstance(p, str) else p for p in turn] for turn in chain.from_iterable(pairs)]

    def _format(self, text: str) -> str:
        text = self._special.sub(lambda match: self._aliases[match[0]], text).replace("{", "{{").replace("}", "}}")
        return re.sub(f"{_SLOT}(\\d+){_SLOT}", r"{\1}", text)


def _template(tokenizer: Any, name: str | None, default_system: str | None) -> Any:
    if name is not None and name not in TEMPLATES:
        raise UsageError(f"LLaMA-Factory has no template {name!r}; it has llama3, qwen, chatml, mistral and others")
    template = copy.copy(TEMPLATES[name]) if name else _own_template(tokenizer)
    name = name or "of the model"
    if isinstance(template, ReasoningTemplate):
        raise UsageError(f"template {name} adds thinking tags to the targets; use a template that ends in _nothink")
    if template.efficient_eos:
        raise UsageError(f"template {name} keeps a turn's end outside the turn, so it cannot be masked; use another")
    if default_system is not None:
        template.default_system = default_system
    return template


def _own_template(tokenizer: Any) -> Any:
    """LLaMA-Factory takes a chat template apart by guesswork, so its reading is tried on a dialogue."""
    probe = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user", "assistant")]
    with suppress(ValueError, TemplateError):
        template = parse_template(tokenizer)
        pieces, _ = template.encode_oneturn(_Transcriber(tokenizer), probe[1:], "system")
        if "".join(pieces) == tokenizer.apply_chat_template(probe[:-1], add_generation_prompt=True, tokenize=False):
            return template
    raise UsageError("the model has no usable chat template; give LLaMA-Factory's name for it as --template")
