from adapters.weights import layers as layers, names as names
