"""ToolBench: tools, queries, answer files and ToolLLaMA records."""
