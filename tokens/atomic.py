"""Atomic indexing: one new token for each API."""

import hashlib
from collections.abc import Iterable

from toolgen_kit.records.model import ToolKey
from toolgen_kit.records.toolgen import spell_token


def atomic_tokens(keys: Iterable[ToolKey]) -> dict[ToolKey, str]:
    """ToolGen's `<<tool&&api>>` for each API.

    Where names differ but are spelled alike in ASCII, an ASCII name keeps the plain token, and the others get a
    suffix that depends on their own names alone.
    """
    owners: dict[str, ToolKey] = {}
    for key in sorted(keys, key=lambda key: (not "".join(key).isascii(), key)):
        token = spell_token(f"<<{key[0]}&&{key[1]}>>")
        while token in owners:
            token = f"{token[:-2]} #{hashlib.sha256(ascii(key).encode()).hexdigest()[:6]}>>"
        owners[token] = key
    return {key: token for token, key in owners.items()}


def token_words(token: str) -> str:
    """The text whose mean embedding starts this token's row."""
    return " ".join(token[2:-2].split("&&"))
