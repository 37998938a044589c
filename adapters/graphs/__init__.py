"""Recorded graphs. Each framework has a folder, and `ends.py` is where they all begin and end."""
