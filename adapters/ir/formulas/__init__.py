"""What the frameworks have in common, written once on the IR's operations.

Axes are those of the whole tensor and may be negative. Wherever a size is taken, it may be an open one.
"""
