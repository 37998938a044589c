"""A trainer's checkpoint to a whole policy, one file a library. `parts.py` holds what they share."""
