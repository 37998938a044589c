"""Finding and reading a run's settings."""
