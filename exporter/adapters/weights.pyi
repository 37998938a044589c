from adapters.weights import layers as layers
