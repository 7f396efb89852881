"""Records to labelled token ids, and recipes through LLaMA-Factory."""
