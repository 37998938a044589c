"""--calibrate: from a checked float32 model to one whose layers compute in int8."""
