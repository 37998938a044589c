from adapters.environments import RunFiles as RunFiles, columns as columns, find as find
