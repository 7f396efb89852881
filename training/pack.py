"""Write a recipe's records to its `tokenized_path`: the one way in which LLaMA-Factory takes per-turn masks."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from toolgen_kit.records import outputs, packs
from toolgen_kit.records.errors import DataError, UsageError
from toolgen_kit.records.files import Progress, json_document, json_line, no_progress, read_json
from toolgen_kit.records.toolgen import tool_tokens
from toolgen_kit.tokens import source
from toolgen_kit.training.recipe import DataSettings, Recipe, data_settings

if TYPE_CHECKING:
    from toolgen_kit.tokens.encoder import Encoder

REPORT, CHANGED = "pack.json", "changed.jsonl"


class PackReport(Struct, frozen=True):
    """`pack.json`. The records that were shortened, cut or left out are listed in `changed.jsonl`."""

    records: dict[str, int]
    rows: dict[str, int]
    tokens: int
    labels: int
    changed: dict[str, int]
    lost_targets: int
    has_tool_tokens: bool
    highest_id: int
    format_version: int = outputs.FORMAT_VERSION

    def summary(self) -> str:
        splits = ", ".join(f"{n:,} {split} records in {self.rows[split]:,} rows" for split, n in self.records.items())
        changes = "".join(f"; {n:,} {change}" for change, n in self.changed.items())
        lost = f" (targets lost: {self.lost_targets:,}; see {CHANGED} in the pack)" if self.changed else ""
        return f"{splits}, {self.tokens:,} tokens, {self.labels:,} of them trained{changes}{lost}"


def locate_tokenizer(settings: DataSettings) -> Path:
    return source.locate(settings.model_name_or_path, weights=False, revision=settings.model_revision)


def load_encoder(settings: DataSettings, model: Path) -> "Encoder":
    from toolgen_kit.tokens.encoder import Encoder  # LLaMA-Factory takes seconds to import

    return Encoder(source.load_tokenizer(model), settings.template, settings.default_system)


def records_fingerprint(settings: DataSettings) -> str:
    splits = map(settings.record_files, (settings.dataset, settings.eval_dataset))
    return outputs.fingerprint([[outputs.file_digest(path) for path in paths] for paths in splits])


def pack_fingerprint(settings: DataSettings, model: Path) -> str:
    return outputs.fingerprint(settings, records_fingerprint(settings), source.tokenizer_identity(model))


def pack(recipe: Recipe, progress: Progress = no_progress) -> PackReport:
    """Pack the records of a training recipe, unless its pack is current. `llamafactory-cli train` then uses it."""
    settings = data_settings(recipe)
    if not recipe.get("tokenized_path"):
        raise UsageError("the recipe has no `tokenized_path`; add one, such as data/packs/my-model/agent")
    paths = settings.record_files(settings.dataset) + settings.record_files(settings.eval_dataset)
    out, model = Path(str(recipe["tokenized_path"])), locate_tokenizer(settings)
    made_from = pack_fingerprint(settings, model)

    if not outputs.is_current(out, "pack", made_from):
        if packs.is_foreign_pack(out):
            outputs.set_aside(out)
        outputs.require_own(out, "pack")
        with outputs.staging(out) as staged:
            try:
                _build(settings, model, staged, made_from, progress)
            except (DataError, UsageError):
                outputs.remove(out, "pack")  # or LLaMA-Factory would train on it, in place of what was refused
                raise
            outputs.publish(staged, out, "pack", made_from)
    for path in paths:
        packs.note_pack(path.parent, out)
    packs.note_pack(model, out)
    return read_json(out / REPORT, PackReport)


def _build(settings: DataSettings, model: Path, out: Path, made_from: str, progress: Progress) -> None:
    from datasets import Dataset, DatasetDict
    from datasets.table import MemoryMappedTable

    from toolgen_kit.tokens.encoder import IGNORE
    from toolgen_kit.training.fit import fit_file
    from toolgen_kit.training.rows import Spool, best_fit, write_rows

    encoder = load_encoder(settings, model)
    splits: dict[str, list[int]] = {}
    changed, labels, lost, has_tools = Counter[str](), 0, 0, False
    with (
        tempfile.TemporaryDirectory(dir=out) as scratch,
        tempfile.TemporaryFile(dir=scratch) as spooled,
        (out / CHANGED).open("wb") as changes,
    ):
        spool = Spool(spooled)
        for split, names in (("train", settings.dataset), ("validation", settings.eval_dataset)):
            for path in settings.record_files(names):
                numbers, done, size = splits.setdefault(split, []), 0, path.stat().st_size
                for fitted in fit_file(path, encoder, settings.row_length, max_records=settings.max_samples):
                    turns = fitted.record.conversations
                    done += sum(len(turn.content) + 45 for turn in turns)  # about its bytes in the file
                    progress(path.name, done, size)
                    has_tools = has_tools or any(tool_tokens(turns))
                    if fitted.change:
                        changed[fitted.change] += 1
                        lost += fitted.lost_targets
                        note = {"source": f"{path.name}:{fitted.line}", "change": fitted.change}
                        changes.write(json_line(note | {"lost_targets": fitted.lost_targets}))
                    if fitted.encoded:
                        labels += int((fitted.encoded.labels != IGNORE).sum())
                        numbers.append(spool.add(fitted.encoded, next(t.content for t in turns if t.role == "user")))
        if settings.val_size and splits["train"]:
            splits["train"], splits["validation"] = spool.split(settings.val_size, settings.seed)

        sets = DatasetDict()
        for split, numbers in splits.items():
            if not numbers:
                advice = "lower `val_size`" if spool.lengths and settings.val_size else "raise `cutoff_len`"
                raise DataError(f"no record is left for the {split} split; check the records, or {advice}")
            if settings.neat_packing:
                rows = best_fit(numbers, spool.lengths, settings.row_length, settings.seed)
            else:
                rows = [[number] for number in numbers]
            write_rows(Path(scratch, split), rows, spool, encoder.pad_id if settings.neat_packing else None)
            table = MemoryMappedTable.from_file(str(Path(scratch, split)))
            sets[split] = Dataset(table, fingerprint=outputs.fingerprint(made_from, split)[:16])
        sets.save_to_disk(out)

    records = {split: len(numbers) for split, numbers in splits.items()}
    report = PackReport(
        records, sets.num_rows, sum(spool.lengths), labels, dict(changed), lost, has_tools, spool.highest_id
    )
    (out / REPORT).write_bytes(json_document(report))
