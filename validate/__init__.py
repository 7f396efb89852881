"""JSON Schemas, and the rules that a schema cannot state."""
