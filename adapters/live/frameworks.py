"""The oldest release of each framework that is supported, and the refusal of one that is older or absent."""

import importlib.util
import re
import sys
from typing import NamedTuple

from ..errors import RefusedError


class Framework(NamedTuple):
    """`package` is pip's name for it, and `extra` the one of ours that installs it."""

    package: str
    floor: str
    extra: str | None = None


# By the name that each is imported under. pyproject.toml has the same floors.
FRAMEWORKS = {
    "torch": Framework("torch", "2.7", "torch"),
    "jax": Framework("jax", "0.5.1", "jax"),
    "flax": Framework("flax", "0.10.4", "jax"),
    "orbax": Framework("orbax-checkpoint", "0.11.6", "jax"),
    "equinox": Framework("equinox", "0.11.12"),
    "keras": Framework("keras", "3.8", "keras"),
    "transformers": Framework("transformers", "5.0", "transformers"),
    "sentence_transformers": Framework("sentence-transformers", "5.2", "transformers"),
    "lerobot": Framework("lerobot", "0.4.4"),
}


def require(*names: str) -> None:
    for name in names:
        if importlib.util.find_spec(name) is None:
            raise missing(name)
    refuse_old(*names)


def missing(name: str) -> RefusedError:
    package, _, extra = FRAMEWORKS[name]
    wanted = f"ckpt2onnx[{extra}]" if extra else package
    return RefusedError(f'this needs {name}, which is not installed. Run: pip install "{wanted}"')


def refuse_old(*names: str) -> None:
    """pip does not hold a framework that was installed by itself to the floors of our extras."""
    old = {
        FRAMEWORKS[name]: version
        for name in names
        if name in FRAMEWORKS
        and (version := installed_version(name))
        and _release(version) < _release(FRAMEWORKS[name].floor)
    }
    if old:
        causes = (f"{x.package} {old[x]} is installed, and ckpt2onnx needs {x.floor} or newer." for x in old)
        wanted = (f'"{x.package}>={x.floor}"' for x in old)
        raise RefusedError(" ".join([*causes, "Run: pip install", *wanted]))


def refuse_old_for(model: object) -> None:
    """Those that its classes come from. An old one that is merely imported does no harm."""
    # Linen comes as a pair with its variables, and a trainer's object holds its networks.
    parts = model[:1] if isinstance(model, tuple) else (model, *getattr(model, "__dict__", {}).values())
    packages = {kind.__module__.partition(".")[0] for part in parts for kind in type(part).__mro__}
    if packages & {"flax", "equinox"}:
        packages.add("jax")
    refuse_old(*sorted(packages & {"torch", "jax", "flax", "equinox", "keras"}))


def installed_version(name: str) -> str | None:
    """Nothing is imported to ask, as an old release may not load."""
    if version := getattr(sys.modules.get(name), "__version__", None):
        return str(version)
    from importlib import metadata

    try:
        return metadata.version(FRAMEWORKS[name].package)
    except metadata.PackageNotFoundError:
        return None


def _release(version: str) -> tuple[int, ...]:
    """A build such as 2.7.0a0+git1234 counts as its release."""
    return tuple(map(int, re.findall(r"\d+", version)[:3]))
