"""The typed model, its files, and the ToolGen dialogue."""
