"""Whole-process benchmarks. `make bench` runs them all; docs/benchmarks.md has the method and the results."""
