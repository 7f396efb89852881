"""Check that FastChat's preprocessing trains the `gpt` turns of an export, and nothing else. Run it where FastChat is.

    python examples/check_fastchat_labels.py MODEL EXPORT.json MAX_LENGTH

With a tokenizer that it was not written for, FastChat shifts a row's labels or drops them, and trains on.
"""

import json
import sys
from itertools import groupby
from pathlib import Path
from typing import Any

from fastchat.train.train import IGNORE_TOKEN_ID, preprocess
from transformers import AutoTokenizer

ROWS = 1000


def trained_spans(turns: list[dict[str, str]], tokenizer: Any) -> tuple[list[str], bool]:
    """The text of each run of labels, and whether the row fills the length limit."""
    row = preprocess([turns], tokenizer)
    runs = groupby(row["labels"][0].tolist(), lambda label: label != IGNORE_TOKEN_ID)
    return ["".join(tokenizer.decode(list(run)).split()) for trained, run in runs if trained], bool(
        row["attention_mask"].all()
    )


def main(model: str, export: str, length: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(model, model_max_length=int(length), padding_side="right", use_fast=False)
    tokenizer.pad_token = tokenizer.unk_token
    rows = json.loads(Path(export).read_bytes())
    rows, cut = rows[:: -(-len(rows) // ROWS)], 0
    for row in rows:
        replies = [turn["value"] for turn in row["conversations"] if turn["from"] == "gpt"]
        for token in (reply for reply in replies if reply.startswith("<<") and reply.endswith(">>")):
            if token not in tokenizer.added_tokens_encoder:
                sys.exit(f"{row['id']}: the model lacks {token!r}; run `toolgen-kit tokens init` on it")
        spans, is_full = trained_spans(row["conversations"], tokenizer)
        expected = ["".join(reply.split()) + "</s>" for reply in replies]
        if spans != expected and is_full:
            cut += 1
            spans, expected = spans[:-1], expected[: len(spans[:-1])]
        if spans != expected:
            sys.exit(f"{row['id']}: FastChat would not train its gpt turns as they are; use Llama 2's tokenizer")
    print(f"{export}: the labels of {len(rows):,} rows are right; the length limit cuts {cut:,} of them.")


if __name__ == "__main__":
    main(*sys.argv[1:])
