"""An export in words and records: its manifest, and the summary that a person reads."""
