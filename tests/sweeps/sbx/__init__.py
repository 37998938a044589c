import os

os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # compiling takes far longer than running these networks
