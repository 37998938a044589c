"""Bytes to named lazy tensors and plain data, one file a format. `detect.py` holds the table."""
