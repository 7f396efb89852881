"""Datasets and LLaMA-Factory recipes that teach open models to use tools."""
