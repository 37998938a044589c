from adapters.environments import (
    DESCRIPTORS as DESCRIPTORS,
    ENV as ENV,
    RunFiles as RunFiles,
    columns as columns,
    find as find,
)
