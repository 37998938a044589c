"""Files that record their own wiring: Keras configs, pickled torch modules and TorchScript."""
