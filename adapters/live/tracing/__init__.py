"""Traces the user's own model. `model.py` says what each framework must provide."""
