"""Make a model follow a changed catalog, without training."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from toolgen_kit.models import loading, seen_queries
from toolgen_kit.models.defaults import DEFAULT_EMBEDDER, QUERIES_PER_TOOL
from toolgen_kit.models.language_model import LanguageModel
from toolgen_kit.models.metadata import ModelMetadata, read_metadata, read_stored_catalog, write_metadata
from toolgen_kit.records import folder
from toolgen_kit.records.examples import (
    LabelledQuery,
    examples_fingerprint,
    read_labelled_queries,
    tool_summary,
)
from toolgen_kit.records.model import Tool
from toolgen_kit.records.packs import discard_packs
from toolgen_kit.records.queries import read_test_queries
from toolgen_kit.records.query_key import query_digest, stable_fraction
from toolgen_kit.retrieval.blend import TOKENS_ONLY, Blend
from toolgen_kit.retrieval.changes import CatalogChanges, compare_catalogs
from toolgen_kit.retrieval.fit import read_token_catalog
from toolgen_kit.retrieval.follow import follow_catalog
from toolgen_kit.retrieval.index import INDEX, write_index
from toolgen_kit.retrieval.new_rows import RowMaker
from toolgen_kit.retrieval.trained import index_trained_model
from toolgen_kit.retrieval.weighting import mean_ndcg
from toolgen_kit.standalone.finish import publish_model
from toolgen_kit.storage import outputs
from toolgen_kit.storage.errors import UsageError
from toolgen_kit.storage.files import Progress, StrPath, no_progress
from toolgen_kit.tokens.features import label_matrix
from toolgen_kit.tokens.rewrite import Rewrite, rewrite_checkpoint

_MAX_CHECKED, _MAX_SHOWN = 200, 5
_QUERY_LENGTH = 60
"""So many characters of a description stand in for a query. A whole one is slow to read, and always finds its tool."""


@dataclass(frozen=True)
class UpdateReport:
    """What `update_model` did.

    Attributes:
        changes: The tokens that were `added`, `changed`, `renamed` and `removed`.
        seconds: The time that it took to make the new rows and index entries.
        checked_on: What the tools that stay were scored on, such as "200 test queries". Empty if none stays.
        before: Their NDCG@5 in the old model.
        after: Their NDCG@5 in the new one.
    """

    changes: CatalogChanges
    seconds: float
    checked_on: str = ""
    before: float = 0.0
    after: float = 0.0

    def summary(self) -> list[str]:
        changes = self.changes
        renamed = [f"{old} to {new}" for old, new in changes.renamed.items()]
        lists = {"Added": changes.added, "Changed": changes.changed, "Renamed": renamed, "Removed": changes.removed}
        lines = [
            f"{verb} {len(tokens):,}: {', '.join(tokens[:_MAX_SHOWN])}{', ...' if tokens[_MAX_SHOWN:] else ''}"
            for verb, tokens in lists.items()
            if tokens
        ]
        if self.checked_on:
            scores = f"{100 * self.before:.1f} before and {100 * self.after:.1f} after"
            lines.append(f"NDCG@5 of the tools that stay, on {self.checked_on}: {scores}.")
        return lines


def update_model(
    model: StrPath,
    data: StrPath,
    out: StrPath,
    *,
    embedder: str = DEFAULT_EMBEDDER,
    queries_per_tool: int = QUERIES_PER_TOOL,
    progress: Progress = no_progress,
) -> UpdateReport | None:
    """Write a copy of a model that has exactly the tools of a data folder. Nothing is trained.

    A removed tool loses its token, a renamed one keeps what was learned of it, and a new one gets a computed row.
    The data folder needs all the tools, but only the queries that are new.

    Args:
        model: The folder or Hub name of a model from `fit_retriever`, `run_pipeline` or this function.
        data: The data folder with the new catalog.
        out: The model folder to write.
        embedder: The embedder for a model that has no index yet. Any other model keeps its own.
        queries_per_tool: How many queries the language model reads for each tool. The embedder reads them all.
        progress: Called with a label, the work done and the total.

    Returns:
        The changes, and the score of the tools that stay. None if `out` is already up to date.

    Raises:
        UsageError: The model has no catalog of tokens, or `out` is the model itself or holds other files.
        DataError: A record or the checkpoint cannot be read.
    """
    source, data, out = loading.locate(model), Path(data), Path(out)
    if source.resolve() == out.resolve():
        raise UsageError(f"{out} is the model itself; write to another folder")
    if not read_stored_catalog(source):
        raise UsageError(f"{model} carries no catalog; name a model that `fit` or `run` wrote")
    tools = read_token_catalog(data)
    made_from = outputs.fingerprint(loading.identity(source), examples_fingerprint(data), embedder, queries_per_tool)
    if outputs.is_current(out, "retriever", made_from):
        return None
    outputs.require_own(out, "retriever")
    with outputs.staging(out) as staged:
        queries = read_labelled_queries(data)
        report = write_update(
            source,
            data,
            tools,
            queries,
            staged,
            embedder=embedder,
            queries_per_tool=queries_per_tool,
            progress=progress,
        )
        discard_packs(out)
        publish_model(staged, out, "retriever", made_from)
    return report


def write_update(
    source: Path,
    data: Path,
    tools: Sequence[Tool],
    queries: Sequence[LabelledQuery],
    staged: Path,
    *,
    embedder: str,
    queries_per_tool: int = QUERIES_PER_TOOL,
    untie: bool = False,
    float32: bool = False,
    progress: Progress,
) -> UpdateReport:
    """Write the model at `source` into an empty folder, with these tools and queries. `data` may hold test queries."""
    changes = compare_catalogs(read_token_catalog(source), tools)
    model, seen = LanguageModel(source), seen_queries.read(source)
    if has_index := (source / INDEX).is_file():
        old = Blend.load(model)
        maker = RowMaker.read(source, len(old.index.tools))
    else:
        old_queries = _with_old_tokens(queries, changes)
        old, maker, _ = index_trained_model(model, old_queries, embedder, progress)
        seen |= {query_digest(query.text) for query in old_queries}
    old.embedder  # noqa: B018  # loaded before the clock starts

    start = time.monotonic()
    new_queries = _new_labels(queries, set(changes.added), seen)
    new = follow_catalog(old, maker, tools, changes, new_queries, queries_per_tool, progress)
    seconds = time.monotonic() - start

    renamed = dict.fromkeys(changes.removed) | changes.renamed
    rewrite = Rewrite(tokens=changes.added, renamed=renamed, head_rows=new.new_rows, untie=untie, float32=float32)
    rewrite_checkpoint(source, staged, rewrite)
    metadata = read_metadata(source) or ModelMetadata(None, outputs.FORMAT_VERSION)
    write_metadata(staged, replace(metadata, embedder=old.embedder_name), tools)
    write_index(staged, new.blend.index, old.embedder_name, old.weights)
    new.maker.write(staged)
    seen_queries.write(staged, seen | {query_digest(query.text) for query in new_queries})
    if not has_index:
        old.weights = TOKENS_ONLY  # as the old model answers
    return UpdateReport(changes, seconds, *_check(old, new.blend, changes, data, queries))


def _with_old_tokens(queries: Sequence[LabelledQuery], changes: CatalogChanges) -> list[LabelledQuery]:
    """Return the queries that need no added tool, under the tokens that the old model has."""
    old_token, added = {new: old for old, new in changes.renamed.items()}, set(changes.added)
    return [
        replace(query, tokens=tuple(old_token.get(token, token) for token in query.tokens))
        for query in queries
        if added.isdisjoint(query.tokens)
    ]


def _new_labels(queries: Sequence[LabelledQuery], added: set[str], seen: set[int]) -> list[LabelledQuery]:
    """Return the queries with those of their tools for which the model has not counted them yet."""
    labelled = []
    for query in queries:
        is_new = query_digest(query.text) not in seen
        if tokens := tuple(token for token in query.tokens if is_new or token in added):
            labelled.append(replace(query, tokens=tokens))
    return labelled


def _check(
    old: Blend, new: Blend, changes: CatalogChanges, data: Path, training: Sequence[LabelledQuery]
) -> tuple[str, float, float]:
    """Score both models on the best evidence that the data folder has for the tools that they share."""
    has_tests = (data / folder.TEST_QUERIES).is_file()
    candidates = {
        "test queries": [LabelledQuery(q.query, q.relevant) for q in read_test_queries(data)] if has_tests else [],
        "training queries": [query for query in training if not query.is_written],
        "descriptions": [LabelledQuery(tool_summary(tool)[:_QUERY_LENGTH], (tool.token,)) for tool in new.index.tools],
    }
    added = set(changes.added)
    for kind, queries in candidates.items():
        shared = [query for query in queries if added.isdisjoint(query.tokens)]
        if shared := sorted(shared, key=lambda query: stable_fraction(query.text))[:_MAX_CHECKED]:
            texts = [query.text for query in shared]
            states = old.model.states(texts)
            before, after = (
                mean_ndcg(blend.logits(texts, states), label_matrix(blend.index.tools, labelled).toarray() > 0)
                for blend, labelled in ((old, _with_old_tokens(shared, changes)), (new, shared))
            )
            return f"{len(shared):,} {kind}", before, after
    return "", 0.0, 0.0
