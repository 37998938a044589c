from adapters.guessing import (
    definitions as definitions,
    draft as draft,
    expressions as expressions,
    likenesses as likenesses,
    nearby as nearby,
    ranking as ranking,
    signs as signs,
)
