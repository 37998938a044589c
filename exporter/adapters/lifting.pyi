from adapters.lifting import files as files
