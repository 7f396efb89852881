"""Source formats to the typed model, and the typed model to records."""
