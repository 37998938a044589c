"""The inputs and outputs that a user or a consumer asks for. `shaping.py` is the way in."""
