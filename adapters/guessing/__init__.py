"""All inference from names and shapes, for files that record no graph."""
