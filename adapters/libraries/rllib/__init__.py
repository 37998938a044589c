"""RLlib. `old` reads Policy checkpoints and `new` reads RLModules; the rest is shared or serves one of them."""
