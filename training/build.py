"""Build a pack: encode the records, split them, lay them out in rows, and save those as `datasets` does."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from datasets import Dataset, DatasetDict
from datasets.table import MemoryMappedTable

from toolgen_kit.records import outputs
from toolgen_kit.records.dialogue import parse_records
from toolgen_kit.records.errors import DataError
from toolgen_kit.records.files import Progress, json_document, read_items, write_lines
from toolgen_kit.records.parallel import BATCH_SIZE, batches, ordered_map
from toolgen_kit.tokens import source
from toolgen_kit.tokens.encoder import Encoder
from toolgen_kit.training.fit import fit_records
from toolgen_kit.training.pack import CHANGED, REPORT, PackReport
from toolgen_kit.training.recipe import DataSettings
from toolgen_kit.training.rows import Chunk, Spool, best_fit, write_rows


class _Encoded(NamedTuple):
    chunk: Chunk
    changes: list[dict[str, Any]]
    names_tools: bool


def load_encoder(settings: DataSettings, model: Path) -> Encoder:
    return Encoder(source.load_tokenizer(model), settings.template, settings.default_system)


def build_pack(settings: DataSettings, model: Path, out: Path, made_from: str, progress: Progress) -> None:
    encoder = load_encoder(settings, model)
    splits: dict[str, list[int]] = {}
    changes, has_tools = [], False
    with tempfile.TemporaryDirectory(dir=out) as scratch, tempfile.TemporaryFile(dir=scratch) as spooled:
        spool = Spool(spooled)
        for split, names in (("train", settings.dataset), ("validation", settings.eval_dataset)):
            for path in settings.record_files(names):
                numbers, size = splits.setdefault(split, []), path.stat().st_size
                jobs = batches(islice(read_items(path), settings.max_samples), lambda item: len(item[1]))
                for done, encoded in enumerate(ordered_map(partial(_encode, path, encoder, settings.row_length), jobs)):
                    progress(path.name, done * BATCH_SIZE, size)
                    numbers += spool.add(encoded.chunk)
                    changes += encoded.changes
                    has_tools |= encoded.names_tools
        if settings.val_size and splits["train"]:
            splits["train"], splits["validation"] = spool.split(settings.val_size, settings.seed)

        sets, labels, highest = DatasetDict(), 0, 0
        for split, numbers in splits.items():
            if not numbers:
                advice = "lower `val_size`" if spool.lengths and settings.val_size else "raise `cutoff_len`"
                raise DataError(f"no record is left for the {split} split; check the records, or {advice}")
            if settings.neat_packing:
                rows = best_fit(spool.relatives(numbers, settings.row_length), settings.row_length, settings.seed)
            else:
                rows = [[number] for number in numbers]
            found = write_rows(Path(scratch, split), rows, spool, encoder.pad_id if settings.neat_packing else None)
            labels, highest = labels + found.labels, max(highest, found.highest_id)
            table = MemoryMappedTable.from_file(str(Path(scratch, split)))
            sets[split] = Dataset(table, fingerprint=outputs.fingerprint(made_from, split)[:16])
        sets.save_to_disk(out)

    write_lines(out / CHANGED, changes)
    records = {split: len(numbers) for split, numbers in splits.items()}
    changed, lost = Counter(note["change"] for note in changes), sum(note["lost_targets"] for note in changes)
    report = PackReport(records, sets.num_rows, sum(spool.lengths), labels, dict(changed), lost, has_tools, highest)
    (out / REPORT).write_bytes(json_document(report))


def _encode(path: Path, encoder: Encoder, limit: int, items: Sequence[tuple[int, str]]) -> _Encoded:
    fitted = list(fit_records(list(parse_records(items, path)), path, encoder, limit))
    return _Encoded(
        Chunk.of([(each.encoded, each.record.conversations) for each in fitted if each.encoded]),
        [
            {"source": f"{path.name}:{each.line}", "change": each.change, "lost_targets": each.lost_targets}
            for each in fitted
            if each.change
        ],
        any(each.names_tools for each in fitted),
    )
