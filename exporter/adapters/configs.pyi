from adapters.configs import search as search
