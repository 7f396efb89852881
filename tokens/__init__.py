"""Tool names as tokens, and their rows in a model."""
