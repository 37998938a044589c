"""Every pattern by which a name, and not a recorded graph, says something about a model.

The names that a framework itself gives to tensors, such as `kernel`, are in that framework's file.
The patterns are compiled on first use, since one export needs few of them.
"""

import re
from typing import Literal, TypeAlias

from .layers import parent, words

Role: TypeAlias = Literal["actor", "critic", "noise", "shared"]


def last_part(path: str) -> str:
    return path.rpartition("/")[2]


# Which part of a checkpoint is the model

_OPTIMISER = r"(?i)(^|_)(opt|optim|optimi[sz]er)s?(_?states?(_dicts?)?)?\d*$|^trace$"
_COPIES = {"target", "ema", "old", "teacher", "swa", "best"}


def is_optimiser(name: str) -> bool:
    return re.search(_OPTIMISER, name) is not None


def is_moment(parts: list[str]) -> bool:
    """Whether a path leads through what an optimiser keeps for each weight."""
    return any(re.search(r"state|^(mu|nu|m|v|trace|exp_avg\w*|momentum\w*)$", part) for part in parts)


def is_copy(path: str) -> bool:
    return bool(_COPIES & set(words(last_part(path))))


# What a layer is for

_ACTOR = {"actor", "policy", "pi", "action", "actions", "logits", "mu", "mean", "advantage", "adv"}
_CRITIC = {"critic", "critics", "value", "values", "val", "vf", "v", "baseline", "qf"}
_NOISE = {"std", "logstd", "stds", "sigma", "logvar", "stddev"}
_FIRST = {"input", "in", "first", "stem"}
_LAST = {"output", "out", "head", "final", "last"}


def role(path: str) -> Role:
    """The nearest name decides: `actor_critic/critic/0` is the critic's, and `policy/log_std` is noise."""
    for part in reversed(path.split("/")):
        named = set(words(part))
        if named & _NOISE and not named & {"mean", "mu"}:
            return "noise"
        if bool(named & _ACTOR) != bool(named & _CRITIC):
            return "actor" if named & _ACTOR else "critic"
    return "shared"


def is_first(path: str) -> bool:
    return bool(_FIRST & set(words(path)))


def is_last(path: str) -> bool:
    return bool(_LAST & set(words(last_part(path))))


# Dueling heads

_ADVANTAGE = {"advantage", "advantages", "adv", "advs", "advan"}
_SHORT_ADVANTAGE = {"a", "q", "qs", "qvals", "qvalues"}
_STATE_VALUE = {"v", "val", "value", "values"}
_ACTOR_CRITIC = {"actor", "policy", "pi", "logits", "mu", "mean", "critic", "critics", "prob", "probs"}
_BARE_A = r"a(?![a-z])"
_Q_LEARNING = r"(?i)dqn|q_?net"
_POLICY_GRADIENT = {"actor", "ppo", "trpo", "reinforce", "impala"}
_ADVANTAGE_ACTOR_CRITIC = r"(?i)(?<![a-z0-9])a[23]c(?![a-z0-9])"
_DUELING = r"(?i)(?<!no)(?<!non)(?<!no[-_ ])(?<!non[-_ ])duel|d3qn"


def is_advantage(path: str) -> bool:
    return bool(_ADVANTAGE & set(words(path)))


def are_dueling_heads(wide: str, narrow: str) -> bool:
    """Whether two heads are named as A or Q beside V, as in `out_a` and `out_v`."""
    wide_words, narrow_words = set(words(wide)), set(words(narrow))
    own = wide_words - narrow_words
    is_action_value = bool(own & {"action", "actions"} and wide_words & narrow_words & _STATE_VALUE)
    return bool(own & _SHORT_ADVANTAGE or is_action_value) and bool(narrow_words & _STATE_VALUE)


def may_mean_action(head: str) -> bool:
    """Whether a head is named as in `a`, `a2` or `a_head`, which actors use as often as Q networks do."""
    return re.match(_BARE_A, head) is not None


def says_q_learning(name: str) -> bool:
    return re.search(_Q_LEARNING, name) is not None


def says_actor_critic(name: str) -> bool:
    return bool(_POLICY_GRADIENT & set(words(name)) or re.search(_ADVANTAGE_ACTOR_CRITIC, name))


def is_actor_critic(path: str) -> bool:
    """Whether a layer is named in a way that a Q network's is not."""
    return bool((_ACTOR_CRITIC | _NOISE) & set(words(path)))


def says_dueling(name: str) -> bool:
    return re.search(_DUELING, name) is not None


# Kinds of layer whose weights look alike

_EMBEDDING = r"(?i)emb|token|wte"
_NORM = r"(?i)norm|ln|rms"
# Keras names a layer after its class, so an activation layer shows even in a weights-only file.
KERAS_ACTIVATIONS = {"leaky_re_lu": "leaky_relu:0.3", "elu": "elu"}


def is_embedding(path: str) -> bool:
    return re.search(_EMBEDDING, path) is not None


def is_norm(path: str) -> bool:
    return re.search(_NORM, path) is not None


def is_rms_norm(path: str) -> bool:
    return "rms" in path.lower()


# Signs that a model is no plain chain. They bind a guess, and never a recorded graph or a spec.

ATTENTION = "attention"
_GROUP_NORM = "a group or instance norm"
_VETOES = {
    "torch": ((r"(?i)attn|attention|in_proj_|(^|/)([qk]_proj|qkv|query)(/|$)", ATTENTION),),
    "flax": (
        (r"Attention|Attn|Query|(?<![A-Za-z])(attention|attn|query)(?![a-z])", ATTENTION),
        (r"GroupNorm|InstanceNorm|group_norm|instance_norm", _GROUP_NORM),
        (r"WeightNorm|SpectralNorm", "a weight or spectral norm"),
        (r"ConvTranspose", "a transposed convolution"),
    ),
    "keras": (
        (r"attention|(^|/)query", ATTENTION),
        (r"(^|/)backward_", "a bidirectional layer"),
        (r"_transpose", "a transposed convolution"),
        (r"group_normalization", _GROUP_NORM),
    ),
}
_GROUP_NORM_WORDS = {"gn", "group", "groupnorm", "instance"}
_RESIDUAL = r"(?i)residual|res_?(block|net)|skip"
_BRANCHING_CLASS = r"Residual|Res(Block|Net)|Skip|Attention"
_KERAS_WIRING = r"(lambda|add|subtract|multiply|concatenate|rescaling|tf[._]\w+.*)(_\d+)?"


def veto(tensor: str, ndim: int, framework: str) -> tuple[str, str] | None:
    """The start of a tensor's path that names a layer which cannot be guessed, and that layer's kind."""
    named = tensor if framework == "torch" else parent(tensor)
    for pattern, kind in _VETOES.get(framework, ()):
        if match := re.search(pattern, named):
            end = named.find("/", match.end() - 1)
            return named if end < 0 else named[:end], kind
    is_gain = framework == "torch" and last_part(tensor) == "weight" and ndim == 1
    if is_gain and _GROUP_NORM_WORDS & set(words(parent(tensor))):
        return parent(tensor), _GROUP_NORM
    return None


def is_transposed_conv(path: str) -> bool:
    return "ConvTranspose" in path or "_transpose" in path


def is_in_residual(path: str) -> bool:
    return re.search(_RESIDUAL, parent(path)) is not None


def is_branching_class(name: str) -> bool:
    return re.search(_BRANCHING_CLASS, name) is not None


def is_in_block(path: str) -> bool:
    return "block" in words(parent(path))


def is_keras_wiring(path: str) -> bool:
    return re.fullmatch(_KERAS_WIRING, last_part(path)) is not None


# Signs that a chain of dense layers does not end linear

_SQUASHING = r"(?i)(?<![a-z])((?:ma)?(?:ddpg|td3|sac))(?![a-z])"
_SQUASHING_IN_CAMEL_CASE = r"(DDPG|TD3|SAC|Ddpg|Td3|Sac)(?![a-z])"
_OUTPUT_SCALE = (
    r"(?i)(^|/)(max_?(action|torque)s?|(actions?|act|output|out)_?(scale|bound|limit|high|max|range)s?)$"
    r"|^scale$"
)
_PASSIVE = r"(?i)drop|^(do|dp)\d*$|flatten|identity|loss|criterion|metric|^mse|^input"


def squashing_algorithm(name: str) -> str | None:
    match = re.search(_SQUASHING, name) or re.search(_SQUASHING_IN_CAMEL_CASE, name)
    return match[1].upper() if match else None


def is_output_scale(path: str) -> bool:
    return re.search(_OUTPUT_SCALE, path) is not None


def is_passive(module: str) -> bool:
    """Whether a module is named as one that does nothing in evaluation."""
    return re.search(_PASSIVE, last_part(module)) is not None


# What a model holds and its forward does not use

_TRAINING_CLASS = r"torch\.nn\.modules\.loss|torchmetrics|.*(Loss|Metric|Criterion)$"
_COUNTER = r"(^|/|_)(count|steps?|epoch|rngs?)(/|$)"
# A deviation under such a name normalises an input, and is no exploration noise.
_OF_AN_INPUT = r"(?i)obs|input|state(?!_dict)|norm|running|(^|/)(x|in|feat\w*)_"


def is_training_class(qualified_name: str) -> bool:
    return re.match(_TRAINING_CLASS, qualified_name) is not None


def is_counter(path: str) -> bool:
    return re.search(_COUNTER, path) is not None


def is_exploration_noise(path: str) -> bool:
    return role(path) == "noise" and not re.search(_OF_AN_INPUT, path)


# Tensors beside the model

_INPUT_STATISTICS = r"(?i)(obs|state|input)\w*(rms|norm|mean|stat|scaler)|normali[sz]er"
_CENTRE = {"mean", "means", "mu", "avg", "loc", "center", "centre", "min"}
_NOT_OF_INPUTS = {"value", "values", "reward", "rewards", "rew", "return", "returns", "ret", "action", "act"}
_ACTION_STATISTICS = (
    r"(?i)(^|[/_])(act|actions?|output|target|y)_?(\w*_)?(rms|norm\w*|mean|stat(istic)?s|scaler)([/_]|$)"
)
_STATISTICS_FILE = (
    r"(?i)(.*(normali[sz](er|ation|e)|(obs|state|input)\w*_(rms|mean|stats)|(norm|dataset)_stat).*"
    r"|(.*[_-])?scaler\w*(?!\.pt$))\.(pkl|pickle|joblib|np[yz]|safetensors|pth?|json)"
)
_VALUE_STATISTICS = r"(?i)value_?(preprocessor|mean_std|norm|rms|scaler)"


def is_input_statistic(path: str) -> bool:
    return re.search(_INPUT_STATISTICS, path) is not None


def may_be_input_mean(path: str) -> bool:
    """A weaker sign, such as `running_mean_std/running_mean`, which also needs the input's width."""
    return bool(_CENTRE & set(words(path))) and may_be_of_input(path)


def may_be_of_input(path: str) -> bool:
    return not _NOT_OF_INPUTS & set(words(path))


def is_action_statistic(path: str) -> bool:
    return re.search(_ACTION_STATISTICS, path) is not None


def is_statistics_file(name: str) -> bool:
    """`scaler.pt` is none: it is what transformers calls the state of mixed precision."""
    return re.fullmatch(_STATISTICS_FILE, name) is not None and not re.search(_VALUE_STATISTICS, name)


def is_value_statistic(path: str) -> bool:
    return re.search(_VALUE_STATISTICS, path) is not None
