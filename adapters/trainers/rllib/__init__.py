"""RLlib. `old` reads Policy checkpoints, and `new` reads RLModules."""
