import math

import numpy as np

from exporter.adapters.ir import ops
from exporter.adapters.ir.forward import functions


def test_an_activation_is_the_same_whichever_decision_chose_it():
    chosen, plain = ops.Activation("elu", (1.0,), "activation"), ops.Activation("elu", (1.0,))
    assert (chosen == plain, chosen != plain, len({chosen, plain})) == (True, False, 1)
    assert chosen != ops.Activation("elu", (0.5,))


def test_erf_is_exact_to_the_last_digits():
    tiny_to_huge = 10.0 ** np.arange(-300, 300)
    x = np.concatenate([np.linspace(-7, 7, 100_003), tiny_to_huge, -tiny_to_huge, [0, np.inf, np.nan]])
    np.testing.assert_allclose(functions.math_function("erf", x), list(map(math.erf, x)), rtol=5e-16)
