"""Reads checkpoints into the common IR. `recognise.py` is the way in.

The package is installed as `exporter.adapters`, so its modules import each other relatively.
"""
