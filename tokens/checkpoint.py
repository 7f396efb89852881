"""Token init: copy a checkpoint with tool tokens added."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from msgspec.structs import replace

from toolgen_kit.models import loading, seen_queries
from toolgen_kit.models.defaults import DEFAULT_EMBEDDER
from toolgen_kit.models.metadata import ModelMetadata, read_metadata, read_stored_catalog, write_metadata
from toolgen_kit.models.templates import lacking_stop_words, named_template
from toolgen_kit.records.catalog import read_catalog
from toolgen_kit.records.examples import tool_summary
from toolgen_kit.records.packs import discard_packs
from toolgen_kit.records.toolgen import read_tokens
from toolgen_kit.storage import outputs
from toolgen_kit.storage.errors import UsageError
from toolgen_kit.storage.files import Progress, StrPath, no_progress, open_text
from toolgen_kit.tokens.rewrite import Rewrite, TokenCounts, rewrite_checkpoint


def init_tokens(
    model: StrPath,
    tokens: Sequence[str] | StrPath,
    out: StrPath,
    *,
    untie: bool = False,
    float32: bool = False,
    random_rows: bool = False,
    compute_from: StrPath | None = None,
    template: str | None = None,
    chat_template: StrPath | None = None,
    embedder: str | None = None,
    progress: Progress = no_progress,
) -> TokenCounts | None:
    """Copy a model, adding the tool tokens that it lacks, and a row for any other token that has none.

    By default each new row of the embeddings and the head is the mean of the rows of the token's words. All other
    weights are copied bit for bit.

    Args:
        model: A model's folder or Hub name.
        tokens: The tokens, or the path of a file with one on each line.
        out: The model folder to write.
        untie: Give a tied model its own head, as LoRA does when it trains both matrices.
        float32: Make transformers load the weights as float32, which LoRA on a CPU needs.
        random_rows: Initialize the new rows randomly, as a baseline.
        compute_from: A data folder. The new rows of the head are then computed from the model's hidden states for
            its tools' descriptions. This loads the model, and unties it.
        template: The LLaMA-Factory template that training will use. Its stop words are added if the model lacks
            them, and computed rows are made for its prompt.
        chat_template: A Jinja file that replaces the model's chat template, such as one that writes tools.
        embedder: The embedding model with which each later merge builds an index. It also contributes to
            computed rows, for which there is a default.
        progress: Called with a label, the work done and the total.

    Returns:
        The counts, or None if `out` is already up to date.

    Raises:
        UsageError: The model is not found, or `out` holds other files.
        DataError: A token cannot be added, or the checkpoint is incomplete or quantized.
    """
    tokens = read_tokens(Path(tokens)) if isinstance(tokens, str | PathLike) else tokens
    folder = loading.locate(model)
    out = Path(out)
    if folder.resolve() == out.resolve():
        raise UsageError(f"{out} is the model itself; write to another folder")
    if compute_from and random_rows:
        raise UsageError("rows are either computed or random; choose one", key="random_rows")
    options: tuple[object, ...] = (untie, float32, "random") if random_rows else (untie, float32)
    if not tokens:  # an indexing that adds no tokens has no rows to compute, and no index
        compute_from = embedder = None
    if compute_from:
        embedder = embedder or DEFAULT_EMBEDDER
        options += list(map(tool_summary, read_catalog(Path(compute_from)))), template
    if embedder:
        options += (embedder,)
    jinja = None
    if chat_template:
        with open_text(Path(chat_template)) as file:
            jinja = file.read()
        options += (jinja,)
    as_released = outputs.fingerprint(loading.identity(folder), tokens, *options)  # 0.3.0 added no stop words
    made_from = outputs.fingerprint(as_released, template) if template else as_released
    if outputs.is_current(out, "tokens", made_from):
        return None
    is_as_released = outputs.is_current(out, "tokens", as_released)
    if is_as_released and template and not lacking_stop_words(template, loading.load_tokenizer(out)):
        return None
    stop_words = named_template(template).stop_words if template else ()
    outputs.require_own(out, "tokens")
    with outputs.staging(out) as staged:
        metadata, head_rows = read_metadata(folder), {}
        if compute_from and embedder:
            from toolgen_kit.tokens.computed import starting_rows  # imports torch

            head_rows = starting_rows(folder, Path(compute_from), tokens, template, embedder, progress)
        if embedder:
            metadata = replace(metadata or ModelMetadata(template, outputs.FORMAT_VERSION), embedder=embedder)
        rewrite = Rewrite(
            tokens=tokens,
            stop_words=stop_words,
            head_rows=head_rows,
            untie=untie,
            float32=float32,
            random_rows=random_rows,
            chat_template=jinja,
        )
        counts = rewrite_checkpoint(folder, staged, rewrite)
        write_metadata(staged, metadata, read_stored_catalog(folder))
        seen_queries.copy(folder, staged)
        discard_packs(out)  # the ids may have changed
        outputs.publish(staged, out, "tokens", made_from)
    return counts
