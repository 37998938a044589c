"""Whether a narrow head beside a wide one is a critic, or the value stream of a dueling Q network."""

from collections.abc import Sequence

from .. import ir
from ..decisions import CONFIRM_OR_SPEC, Basis, Claim, Decision
from ..formats.weights import names
from ..formats.weights.layers import Weights, parent
from ..ir.formulas import reductions
from ..wiring.assemble import Wiring
from .plans import Plan
from .units import Unit, shared_prefix

_CENTRED = "Q = V + A - mean(A)"
_SUMMED = "Q = V + A"
_APART = "a policy and its critic"


def dueling(advantage: ir.Value, value: ir.Value) -> ir.Value:
    """Q = V + A - mean(A)."""
    return value + (advantage - reductions.reduce("mean", advantage, [-1], keep=True))


def combine_heads(
    net: Wiring, units: Sequence[Unit], plan: Plan, wide: ir.Value, value: ir.Value
) -> ir.Value:
    """The logits of a model with two heads. Samples can show a dueling network whatever its names."""
    is_scalar = value.shape[-1] in (1, wide.shape[-1])
    claim = Claim(_APART, Basis.CONVENTION)
    if why := dueling_sign(net.weights, units, plan):
        problem = (
            f"{net.weights.name} looks like a dueling network, as {why}, but its value head gives "
            f"{value.shape[-1]} numbers, as a distributional one does. How "
            "its heads combine is not recorded. "
            "Give the model's code with --model FILE.py:EXPRESSION, or describe it with --spec."
        )
        claim = Claim(_CENTRED, Basis.GUESS, why) if is_scalar else Claim(_APART, Basis.GUESS, why, problem)
    options = (_CENTRED, _SUMMED, _APART) if is_scalar else (_APART,)
    chosen = net.choose(Decision("dueling", "", (claim,), CONFIRM_OR_SPEC, lambda: options))
    if chosen == _CENTRED:
        return dueling(wide, value)
    return value + wide if chosen == _SUMMED else wide


def unsure_critic(weights: Weights, units: Sequence[Unit], plan: Plan) -> str | None:
    """The head that is taken for a critic although no name rules a dueling network out."""
    if not plan.forks() or plan.policy[-1].role == "actor" or _is_actor_critic(weights, units):
        return None
    return None if dueling_sign(weights, units, plan) else plan.critic[-1].name


def dueling_sign(weights: Weights, units: Sequence[Unit], plan: Plan) -> str:
    """What shows that the heads duel, to follow "as"; empty if nothing does."""
    wide, narrow = plan.policy[-1].name, plan.critic[-1].name
    if names.is_advantage(wide):
        return "a head is named as the advantage"
    if _is_actor_critic(weights, units):
        return ""
    prefix = shared_prefix([wide, narrow])
    if _have_dueling_names(wide.removeprefix(prefix), narrow.removeprefix(prefix), weights.name):
        return f"its heads are named '{wide}' and '{narrow}'"
    if plan.critic[-1].gives == 1 and any(map(names.says_dueling, (weights.name, wide, narrow))):
        return "its name says that it is a dueling network"
    return ""


def _have_dueling_names(wide: str, narrow: str, file: str) -> bool:
    """A letter can stand for the action too, so the file's name has a say."""
    if not names.are_dueling_heads(wide, narrow):
        return False
    if names.says_q_learning(file):
        return True
    return not (names.may_mean_action(wide) or names.says_actor_critic(file))


def _is_actor_critic(weights: Weights, units: Sequence[Unit]) -> bool:
    layers = {unit.path for unit in units}
    loose = [path for path in weights.tensors if parent(path) not in layers]
    if any(names.role(path) == "noise" for path in loose):  # such as a `log_std` parameter
        return True
    prefix = shared_prefix([unit.name for unit in units])
    return any(names.is_actor_critic(unit.name.removeprefix(prefix)) for unit in units)
