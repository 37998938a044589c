"""The graph in a Keras model's config."""
