from adapters.formats.configs import search as search
