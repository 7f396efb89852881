"""Rank the tools that MCP servers have now, whether or not the model has met them."""

from collections.abc import Sequence

from msgspec.structs import replace
from threadpoolctl import ThreadpoolController

from toolgen_kit.converters.catalogs.mcp_servers import catalog_tool
from toolgen_kit.converters.ledger import Rejected
from toolgen_kit.mcp_client.live_tool import LiveTool, match_tools
from toolgen_kit.models import loading
from toolgen_kit.models.defaults import DEFAULT_EMBEDDER
from toolgen_kit.models.language_model import LanguageModel
from toolgen_kit.models.metadata import read_stored_catalog
from toolgen_kit.pinned.onednn import prepack_linear_layers
from toolgen_kit.records.model import Tool
from toolgen_kit.retrieval.blend import Blend
from toolgen_kit.retrieval.changes import compare_catalogs
from toolgen_kit.retrieval.fit import read_token_catalog
from toolgen_kit.retrieval.follow import follow_catalog
from toolgen_kit.retrieval.hits import ScoringRetriever
from toolgen_kit.retrieval.index import INDEX
from toolgen_kit.retrieval.new_rows import RowMaker
from toolgen_kit.retrieval.trained import index_trained_model
from toolgen_kit.storage.errors import DataError, UsageError
from toolgen_kit.storage.files import StrPath, no_progress
from toolgen_kit.tokens.indexing import stable_atomic


class LiveRetriever:
    """A retriever that is updated in memory, as `update` would do it. Its folder is only read.

    A tool that has gone is left out of results but stays in the index, so it keeps what was learned if it comes back.
    """

    def __init__(self, model: StrPath) -> None:
        folder = loading.locate(model)
        if not read_stored_catalog(folder):
            raise UsageError(f"{model} carries no catalog; name a model that `fit` or `run` wrote")
        known = read_token_catalog(folder)
        language_model = LanguageModel(folder)
        if (folder / INDEX).is_file():
            self.blend, self._maker = Blend.load(language_model), RowMaker.read(folder, len(known))
        else:
            self.blend, self._maker, _ = index_trained_model(language_model, [], DEFAULT_EMBEDDER, no_progress)
        self.blend.embedder  # noqa: B018  # a wrong embedder stops the start, not each search
        if self.blend.weights.tokens:
            prepack_linear_layers(language_model.weights.base_model)
        self._thread_pools = ThreadpoolController()
        self._listed: Sequence[LiveTool] = []
        self._live: dict[str, LiveTool] = {}

    def follow(self, listed: Sequence[LiveTool]) -> None:
        """Serve exactly these tools. Only those that are new or reworded are read by the model."""
        if listed == self._listed:
            return
        known = self.blend.index.tools
        tools = _with_tokens(listed, known)
        changes = compare_catalogs(known, tools)
        gone = set(changes.removed)
        kept = [*tools, *(tool for tool in known if tool.token in gone)]
        followed = follow_catalog(self.blend, self._maker, kept, changes, [], 0, no_progress)
        self.blend, self._maker = followed.blend, followed.maker
        self._listed, self._live = listed, {tool.token: live for tool, live in zip(tools, listed, strict=True)}
        self.search("Warm up.", 1)  # builds the parts of the index that are made on first use

    def search(self, query: str, limit: int) -> list[LiveTool]:
        """Return the best tools for a query, best first."""
        retriever = ScoringRetriever(self.blend.index.tools, self.blend.logits)
        # NumPy's threads spin for a while after each product, and would take cores from torch's.
        with self._thread_pools.limit(limits=1, user_api="blas"):
            [hits] = retriever.retrieve([query], limit, only=self._live)
        return [self._live[hit.token] for hit in hits]


def _with_tokens(listed: Sequence[LiveTool], known: Sequence[Tool]) -> list[Tool]:
    """Return each live tool as a catalog's, with the token that the model has for it, or else a new one."""
    tools = list(map(_read, listed))
    tokens = {live.key: token for token, live in match_tools(known, listed).items()}
    unknown = [tool for tool in tools if tool.key not in tokens]
    tokens.update(zip((tool.key for tool in unknown), stable_atomic(unknown), strict=True))
    return [replace(tool, token=tokens[tool.key]) for tool in tools]


def _read(live: LiveTool) -> Tool:
    """A tool whose parameters `convert` rejects can still be found by its description, and called."""
    try:
        return catalog_tool(live)
    except (DataError, Rejected, RecursionError):
        return live.as_named()
