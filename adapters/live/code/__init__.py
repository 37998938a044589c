"""From `--model` to a model: lifts it out of the user's files, and solves the call that makes it."""
