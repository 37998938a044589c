"""The longer formulas of the float64 forward. `evaluate.py` is the way in."""
