import jax.interpreters.xla

# TensorFlow Probability 0.25 registers a type under a name that JAX has since moved to jax.core.
jax.interpreters.xla.pytype_aval_mappings = jax.core.pytype_aval_mappings
