"""Ask the demo's models for the tool of each held-out query, with plain transformers.

Run it in a workspace, after `toolgen-kit run recipes/smollm2-135m-cpu`. It fails if a merged model is below 80%.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

SAVES = Path("saves/smollm2-135m-cpu")
MODELS = {"before training": "tokens", "merged retriever": "retriever-merged", "merged agent": "agent-merged"}


@torch.inference_mode()
def pick(folder: Path, queries: list[str], tools: list[str]) -> list[str]:
    """The likeliest tool token as the first of the reply: decoding constrained to the tools, as in ToolGen."""
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
    chats = [[{"role": "user", "content": query}] for query in queries]
    batch = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    logits = AutoModelForCausalLM.from_pretrained(folder)(**batch, logits_to_keep=1).logits[:, -1]
    return [tools[best] for best in logits[:, tokenizer.convert_tokens_to_ids(tools)].argmax(-1)]


def main() -> int:
    logging.disable_progress_bar()
    catalog = map(json.loads, Path("data/catalog.jsonl").read_bytes().splitlines())
    tokens = {(api["tool_name"], api["api_name"]): api["token"] for api in catalog}
    held_out = json.loads(Path("examples/sample/held_out.json").read_bytes())
    queries = [item["query"] for item in held_out]
    wanted = [tokens[tuple(item["relevant APIs"][0])] for item in held_out]
    picks = {name: pick(SAVES / folder, queries, list(tokens.values())) for name, folder in MODELS.items()}

    print("\nEvery fourth unseen query, and the token that the merged agent picks:")
    for query, picked, right in list(zip(queries, picks["merged agent"], wanted, strict=True))[::4]:
        print(f"  {query:<54}{picked}" + ("" if picked == right else f"  wrong: it is {right}"))
    print(f"\nAccuracy on all {len(queries)} unseen queries, among {len(tokens)} tools:")
    accuracy = {name: sum(map(str.__eq__, picked, wanted)) / len(wanted) for name, picked in picks.items()}
    for name, share in accuracy.items():
        print(f"  {name:<18}{share:>5.0%}")
    return 0 if min(accuracy["merged retriever"], accuracy["merged agent"]) >= 0.8 else 1


if __name__ == "__main__":
    sys.exit(main())
