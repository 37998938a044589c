"""skrl's RunningStandardScaler, and which of an agent's scalers belongs to which input.

Release 1 calls the policy's input the state, and scales it with `state_preprocessor`. Release 2 calls it the
observation, and keeps `state_preprocessor` for a separate input that mostly only the critic reads.
"""

from ... import ir
from ...ir.formulas import arithmetic
from ...ir.tensor import Tensor
from .. import isaac, parts
from ..parts import PolicyBuilder
from ..parts.section import Section

_OF_OTHER_MODELS = ("state", "shared_state", "amp_state", "amp_observation", "observation")


class Scalers:
    """An agent's scalers, each named by what comes before `_preprocessor`."""

    def __init__(self, net: PolicyBuilder, agent: Section, is_one_of_many: bool) -> None:
        self.net = net
        self.agent = agent
        self.is_one_of_many = is_one_of_many

    def has(self, name: str) -> bool:
        return bool(self.net.weights.under(f"{name}_preprocessor"))

    def mean(self, name: str) -> Tensor | None:
        return self.net.weights.tensors.get(f"{name}_preprocessor/running_mean")

    @property
    def is_release_2(self) -> bool:
        """Whether the files show release 2. With no scaler at all they may not, and it matters little."""
        if self.has("observation") or self.has("amp_observation"):
            return True
        if self.agent.has("observation_preprocessor") and not self._is_asked("observation"):
            return True
        # Release 2 saves a MAPPO config's shared_state_preprocessor as state_preprocessor.
        return self._is_asked("shared_state") and self.has("state") and not self.has("shared_state")

    def of_input(self, reads: set[str]) -> str:
        """The name of the policy's scaler, given the inputs that its config says it reads."""
        if not self.is_release_2:
            return "state"
        if reads == {"OBSERVATIONS", "STATES"}:
            raise parts.unknown("policy input", "STATES beside OBSERVATIONS", self.net.weights.name)
        if reads == {"STATES"}:
            self.net.note(
                "caller", "observation", "give 'obs' the environment's state, which the policy reads"
            )
            return "state"
        return "observation"

    def scale(self, x: ir.Value, name: str) -> ir.Value:
        net, path = self.net, f"{name}_preprocessor"
        others = (f"{other}_preprocessor" for other in _OF_OTHER_MODELS if other != name)
        net.leave_out("the scaler of an input that the policy does not read", *others)
        if net.request.no_normalizer:
            net.leave_out("left out by --normalizer none", path)
            return x
        self.check_class(name)
        if not self.has(name):
            self._check_not_asked(name)
            return x
        settings = self._settings(name)
        variance = net.spread(f"{path}/running_variance")
        deviation = parts.deviation(variance, outside=settings.number("epsilon", 1e-8))
        mean, limit = net.weights.tensor(f"{path}/running_mean"), settings.number("clip_threshold", 5.0)
        return net.normalise(x, mean, deviation, limit, "RunningStandardScaler")

    def unscale_value(self) -> None:
        net = self.net
        if net.value is None or (mean := self.mean("value")) is None:
            net.leave_out("the critic's scaler", "value_preprocessor")
            return
        deviation = parts.deviation(net.weights.tensor("value_preprocessor/running_variance"))
        limit = self.agent.number("value_preprocessor_kwargs.clip_threshold", 5.0)
        net.value = arithmetic.clip(net.value, -limit, limit) * ir.constant(deviation) + ir.constant(mean)
        net.note("inside", "value", "the inverse of the value scaler")

    def _is_asked(self, name: str) -> bool:
        return bool(self.agent.get(f"{name}_preprocessor"))

    def _key(self, name: str) -> str:
        """A scaler's key in the config. Release 2 also runs the configs of release 1, and renames theirs."""
        is_renamed = name == "observation" and not self.agent.has("observation_preprocessor")
        return "state_preprocessor" if is_renamed else f"{name}_preprocessor"

    def _settings(self, name: str) -> Section:
        if self.is_one_of_many:
            return Section(None)  # the runner replaces each agent's arguments with a size and a device
        return self.agent.at(f"{self._key(name)}_kwargs")

    def check_class(self, name: str) -> None:
        named = self.agent.get(self._key(name))
        if named and "RunningStandardScaler" not in str(named):
            raise parts.unknown("preprocessor", named, self.net.weights.name)

    def _check_not_asked(self, name: str) -> None:
        """Refuse to go without a scaler that the config gives the policy's input."""
        if not self.is_release_2:
            keys = ["state_preprocessor", "observation_preprocessor"]
        elif name == "state" and self._key("observation") == "state_preprocessor":
            keys = []  # release 2 gave that setting to the observation
        else:
            keys = [self._key(name)]
        for key in keys:
            if self.agent.get(key):
                isaac.require_statistics(self.net, self.agent.where(key))
