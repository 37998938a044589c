"""`load_into`: a checkpoint's weights into a live model of any framework."""
