"""Embed texts, with a sentence-transformers model or on an OpenAI-compatible server."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct

from toolgen_kit.pinned.precision import fastest_dtype
from toolgen_kit.storage.api_errors import ApiError
from toolgen_kit.storage.arrays import Array, unit
from toolgen_kit.storage.errors import UsageError
from toolgen_kit.storage.files import Progress, no_progress

URL_VARIABLE, KEY_VARIABLE = "TOOLGEN_EMBEDDER_URL", "TOOLGEN_EMBEDDER_KEY"
_BATCH = 64
_MAX_CHARACTERS = 1500
"""A server refuses a text that is longer than its model's context, which is often 512 tokens."""


class _Embedding(Struct):
    index: int
    embedding: list[float]


class _Embeddings(Struct):
    data: list[_Embedding]


class Embedder:
    """The embedding model `name`. It runs on the server at `TOOLGEN_EMBEDDER_URL` if that is set, or else here.

    A model folder stores only the name, so a downloaded model can never choose where queries are sent.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        url = os.environ.get(URL_VARIABLE)
        self._embed = _on_server(url, name) if url else _in_process(name)

    def __call__(self, texts: Sequence[str], progress: Progress = no_progress) -> Array:
        """Return a vector of length 1 for each text. There must be at least one."""
        # Texts of one length need little padding. Across scripts, bytes predict the tokens better than characters do.
        order = sorted(range(len(texts)), key=lambda at: len(texts[at].encode(errors="replace")))
        batches = []
        for start in range(0, len(texts), _BATCH):
            progress("embedding", start, len(texts))
            batches.append(unit(self._embed([texts[at][:_MAX_CHARACTERS] for at in order[start : start + _BATCH]])))
        return np.asarray(np.concatenate(batches)[np.argsort(order)])


def _in_process(name: str) -> Callable[[list[str]], Array]:
    from sentence_transformers import SentenceTransformer

    logging.getLogger("transformers.modeling_utils").addFilter(_is_worth_logging)
    try:
        model: Any = SentenceTransformer(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        advice = f"check the name, or set {URL_VARIABLE} if it runs on a server"
        raise UsageError(f"the embedder {name} cannot be loaded ({cause}); {advice}", key="embedder") from None
    if model.device.type == "cpu":
        model.to(fastest_dtype())
    encode = partial(model.encode, batch_size=_BATCH, convert_to_tensor=True, show_progress_bar=False)
    return lambda texts: encode(texts).float().cpu().numpy()


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Older BERT checkpoints store their position ids, which transformers reports in a table on every load."""
    message = record.getMessage()
    return "embeddings.position_ids" not in message or "MISSING" in message


def _on_server(url: str, name: str) -> Callable[[list[str]], Array]:
    from toolgen_kit.storage.api_client import ApiClient, decode_response, retrying

    client = ApiClient(url, name, os.environ.get(KEY_VARIABLE))

    def embed(texts: list[str]) -> Array:
        try:
            response = retrying(lambda: client.post("embeddings", {"input": texts, "encoding_format": "float"}))
            vectors = {item.index: item.embedding for item in decode_response(response, _Embeddings).data}
        except ApiError as error:
            raise UsageError(f"the embedder {name} at {URL_VARIABLE} failed: {error}", key="embedder") from None
        if sorted(vectors) != list(range(len(texts))) or len(set(map(len, vectors.values()))) != 1:
            raise UsageError(f"the server at {URL_VARIABLE} did not return one embedding for each text")
        return np.array([vectors[at] for at in range(len(texts))])

    return embed
