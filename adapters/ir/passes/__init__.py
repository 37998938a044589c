"""Functions from a graph to another graph."""
