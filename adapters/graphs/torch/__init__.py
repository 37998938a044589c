"""The graphs that torch records, all read through one table of operations."""
