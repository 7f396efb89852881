"""A pipeline's token step: give a base model its tool tokens, or a trained model the tools of a changed catalog."""

from collections.abc import Callable
from pathlib import Path

from toolgen_kit.models import loading, seen_queries
from toolgen_kit.models.defaults import DEFAULT_EMBEDDER
from toolgen_kit.models.metadata import read_metadata, read_stored_catalog, write_metadata
from toolgen_kit.records.catalog import tokens_to_add
from toolgen_kit.records.examples import read_labelled_queries
from toolgen_kit.records.folder import CATALOG
from toolgen_kit.records.packs import discard_packs
from toolgen_kit.records.toolgen import looks_like_token
from toolgen_kit.storage import outputs
from toolgen_kit.storage.errors import UsageError
from toolgen_kit.storage.files import Progress
from toolgen_kit.tokens.checkpoint import init_tokens
from toolgen_kit.tokens.rewrite import Rewrite, rewrite_checkpoint
from toolgen_kit.training.metadata import require_trainable_model
from toolgen_kit.training.pipeline import PipelineStep
from toolgen_kit.training.replay import REPLAY, present_tools, replay_fingerprint, shares_a_tool, write_replay

Log = Callable[[str], None]


def run_token_step(step: PipelineStep, log: Log, progress: Progress) -> bool:
    """Run the step unless its output is up to date, and return whether it ran."""
    return _follow_catalog(step, log, progress) if step.replayed else _init_tokens(step, log, progress)


def _init_tokens(step: PipelineStep, log: Log, progress: Progress) -> bool:
    settings = step.recipe
    # ToolGen's published files come without a catalog, so their rows cannot be computed.
    computes = settings.get("computed_rows") and not settings.get("random_rows") and (step.data / CATALOG).is_file()
    result = init_tokens(
        step.required("model_name_or_path"),
        tokens_to_add(step.token_list),
        step.out,
        untie=bool(settings.get("untie")),
        float32=bool(settings.get("float32")),
        random_rows=bool(settings.get("random_rows")),
        compute_from=step.data if computes else None,
        template=settings.get("template"),
        chat_template=settings.get("chat_template"),
        embedder=settings.get("embedder"),
        progress=progress,
    )
    if result:
        log(f"added {result.added:,} tokens, in {step.out}")
    return result is not None


def _follow_catalog(step: PipelineStep, log: Log, progress: Progress) -> bool:
    """Write the records to replay, and a copy of the trained model that has exactly the tools of the data folder."""
    write_replay(step.data, step.replayed)
    # The pipeline's own output changes with every run. As an input it would make each run train once more.
    model = None if step.starts_from_own_output else loading.identity(step.base)
    options = {key: value for key, value in step.recipe.items() if key not in ("dataset_dir", "out", "replay")}
    options["model_name_or_path"] = model
    made_from = outputs.fingerprint(options, replay_fingerprint(step.data, step.replayed))
    if outputs.is_current(step.out, "tokens", made_from):
        return False
    outputs.require_own(step.out, "tokens")
    require_trainable_model(step)
    with outputs.staging(step.out) as staged:
        _write_model(step, staged, log, progress)
        discard_packs(step.out)
        outputs.publish(staged, step.out, "tokens", made_from)
    log(f"saved {step.out}")
    return True


def _write_model(step: PipelineStep, staged: Path, log: Log, progress: Progress) -> None:
    settings, metadata = step.recipe, read_metadata(step.base)
    old_tools, tools = read_stored_catalog(step.base), present_tools([*step.replayed, step.data])
    if old_tools and not shares_a_tool(old_tools, tools):
        problem = "the data folders have none of the model's tools; set `replay` to the one that it was trained on"
        raise UsageError(f"step {step.name}: {problem}", key="replay")
    queries = read_labelled_queries(step.data / REPLAY)
    untie, float32 = bool(settings.get("untie")), bool(settings.get("float32"))
    if lacking := {tool.token for tool in tools}.difference(*(query.tokens for query in queries)):
        advice = "give queries for a new tool, and list every earlier data folder in `replay`"
        log(f"{len(lacking):,} tools, such as {min(lacking)}, are taught by their descriptions alone; {advice}")

    if not (metadata and old_tools and looks_like_token(old_tools[0].token) and looks_like_token(tools[0].token)):
        # Names in plain text have no rows to compute or to remove.
        rewrite_checkpoint(
            step.base, staged, Rewrite(tokens=tokens_to_add(step.token_list), untie=untie, float32=float32)
        )
        keys = {tool.key for tool in tools}
        write_metadata(staged, metadata, [tool for tool in old_tools if tool.key in keys])
        seen_queries.copy(step.base, staged)
        return
    from toolgen_kit.retrieval.update import write_update  # imports torch

    embedder = settings.get("embedder") or DEFAULT_EMBEDDER
    report = write_update(
        step.base, step.data, tools, queries, staged, embedder=embedder, untie=untie, float32=float32, progress=progress
    )
    for line in report.summary():
        log(line)
