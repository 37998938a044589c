from adapters.formats.weights import layers as layers, names as names
