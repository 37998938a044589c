from adapters.guessing import draft as draft
