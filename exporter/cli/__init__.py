"""The command line. `main.py` is the way in."""
