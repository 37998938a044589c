"""A network under construction. Every reader builds on a `Wiring`."""
