"""The tensor that stands for a distribution which a model returns, in any library."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from ...errors import UnsupportedError
from ..kinds import Live

REMEDY = (
    "Name a method that returns the action itself with --method, such as the tanh of the Gaussian's mean, "
    "or the mean of the likeliest mode."
)
_CATEGORICAL = ("Categorical", "Bernoulli", "Softmax")
_MIXED = ("Mixture", "CategoricalUniform")


class NoActionError(UnsupportedError):
    """No one tensor says what the distribution would do. It matters only if that result is asked for."""


def is_distribution(result: Live) -> bool:
    return callable(getattr(result, "log_prob", None))


def statistic(distribution: Live) -> Live:
    """Its logits if it is categorical, or else its mean, or else a `NoActionError`."""
    distribution = _elementwise(distribution)
    name = type(distribution).__name__
    if any(_is_named(part, _MIXED) for part in _with_bases(distribution)):
        return NoActionError(f"a {name} distribution, whose mean may be far from each of its modes")
    # The first of each pair is TensorFlow Probability's, and TorchRL's.
    attributes = (
        ("logits_parameter", "logits") if _is_categorical(distribution) else ("deterministic_sample", "mean")
    )
    for attribute in attributes:
        try:
            found = getattr(distribution, attribute)
            return found() if callable(found) else found
        except (NotImplementedError, AttributeError):
            continue
    if (squashed := _squashed_mean(distribution)) is not None:
        return squashed
    return NoActionError(f"a {name} distribution, which gives no {attributes[-1]}")


def _squashed_mean(distribution: Live) -> Live:
    """Through tanh, a Gaussian has no mean in closed form. Its own mean, squashed, is the usual action."""
    base = next(itertools.islice(_with_bases(distribution), 1, None), None)
    if base is None or not _is_named(_elementwise(base), ("Normal",)):
        return None
    bijector = getattr(distribution, "bijector", None)
    transforms = [bijector] if bijector else list(getattr(distribution, "transforms", ()))
    if not any(_is_named(part, ("Tanh",)) for each in transforms for part in _transforms_in(each)):
        return None
    action = statistic(base)
    for transform in transforms:
        action = transform.forward(action) if bijector else transform(action)
    return action


def _transforms_in(transform: Live) -> Iterator[Live]:
    yield transform
    for name in ("bijector", "base_transform", "bijectors", "parts"):
        inner = getattr(transform, name, ())
        for part in inner if isinstance(inner, list | tuple) else [inner]:
            yield from _transforms_in(part)


def with_branches_joined(results: Sequence[Live], concatenate: Callable[..., Live]) -> Iterator[Live]:
    """Categorical distributions side by side are the branches of one action, and give one row of logits."""
    for is_branch, group in itertools.groupby(results, _is_branch):
        run = list(group)
        if is_branch and len(run) > 1:
            run = [statistic(each) for each in run]
            if all(getattr(x, "ndim", 0) and x.shape[:-1] == run[0].shape[:-1] for x in run):
                run = [concatenate(run, -1)]
        yield from run


def _is_branch(result: Live) -> bool:
    return is_distribution(result) and _is_categorical(_elementwise(result))


def _is_categorical(distribution: Live) -> bool:
    return _is_named(distribution, _CATEGORICAL) and not _is_named(distribution, ("ContinuousBernoulli",))


def _is_named(distribution: Live, words: Sequence[str]) -> bool:
    return any(word in kind.__name__ for kind in type(distribution).__mro__ for word in words)


def _elementwise(distribution: Live) -> Live:
    """Without any `Independent` round it, which changes only its log-probabilities."""
    return next(part for part in _with_bases(distribution) if type(part).__name__ != "Independent")


def _with_bases(distribution: Live) -> Iterator[Live]:
    """The distribution, and then each that it wraps."""
    while is_distribution(distribution):
        yield distribution
        distribution = getattr(distribution, "base_dist", getattr(distribution, "distribution", None))
