"""One stand-in for a tensor, and the operations on it that all frameworks share.

A framework's table calls these with the axes that its own code uses. `flow.py` is the place to start.
"""
