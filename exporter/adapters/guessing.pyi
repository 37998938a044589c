from adapters.guessing import definitions as definitions, draft as draft, signs as signs
