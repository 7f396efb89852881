"""Readers of the formats in which people keep their own tools, queries and logs."""
