from exporter.adapters.ir import ops


def test_an_activation_is_the_same_whichever_decision_chose_it():
    chosen, plain = ops.Activation("elu", (1.0,), "activation"), ops.Activation("elu", (1.0,))
    assert (chosen == plain, chosen != plain, len({chosen, plain})) == (True, False, 1)
    assert chosen != ops.Activation("elu", (0.5,))
