"""Tells whose an exception is, and turns it into one message.

It is the model's if its traceback passes through the model's code, or through `call_model`. Any other comes
from our code, or from a framework that we called wrongly.
"""

import sys
import sysconfig
import textwrap
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType, ModuleType
from typing import TypeVar

from ..errors import ExportError, RefusedError
from . import frameworks

T = TypeVar("T")

_OURS = Path(__file__).parents[1]
_PYTHON = Path(sysconfig.get_path("stdlib"))
# We call these for ends of our own. Any other package, such as transformers, is a part of the model.
_TOOLS = {"torch", "jax", "jaxlib", "flax", "equinox", "keras", "absl", "h5py", "numpy", "sympy"}


class FaultError(ExportError):
    """Our own code failed. It is no refusal, so that no search takes it for a wrong guess and goes on."""


def call_model(function: Callable[..., T], /, *arguments: object, **keywords: object) -> T:
    """Marks a call whose failure is the model's, though it may leave no frame of the user's.

    A model may consist of a framework's own layers, and a call that does not fit never enters the function.
    """
    return function(*arguments, **keywords)


@contextmanager
def blamed_on(who: str, remedy: str, kind: type[RefusedError] = RefusedError) -> Iterator[None]:
    """Round what runs the model's code. The error stays attached as the cause."""
    try:
        yield
    except ExportError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name in frameworks.FRAMEWORKS:
            raise frameworks.missing(error.name) from error
        if advice := _of_the_installation(error):
            remedy = advice
        elif not _is_the_models(error):
            if isinstance(error, OSError):
                raise  # the command's own edge names the path
            raise _fault(error) from error
        raise kind(
            f"{who} raised {type(error).__name__}{place_of(error)}: {_text(error)}. {remedy}"
        ) from error


@contextmanager
def attributed() -> Iterator[None]:
    """Round work of ours on a model, in which its code may run by the way, as a property does."""
    with blamed_on("the model", "That is an error in its own code."):
        yield


def _is_the_models(error: BaseException) -> bool:
    """Code that does not compile has no frame."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return isinstance(error, SyntaxError) or any(map(_is_of_the_model, frames))


def _is_of_the_model(frame: FrameType) -> bool:
    file, package = frame.f_code.co_filename, _package_of(frame)
    if is_ours(file):
        return frame.f_code is call_model.__code__
    return is_users(file) or (bool(package) and package not in _TOOLS | sys.stdlib_module_names)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def _of_the_installation(error: BaseException) -> str | None:
    """The remedy for a package that is absent, or that fails as it is imported."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    loading = [_package_of(x) for x in frames if x.f_code.co_name == "<module>"]
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        if package not in sys.modules:
            return f"The model needs it, so install the package that has '{package}'."
        if _is_the_models(error):
            return (
                f"The {package} that is installed has no such module. Install the release that the code was "
                "written for."
            )
    if loading and loading[-1] in frameworks.FRAMEWORKS:
        return f"{loading[-1]} itself does not load here{_releases()}. Install releases that go together."
    return None


def _fault(error: BaseException) -> ExportError:
    if isinstance(error, MemoryError):
        return RefusedError("there is not enough memory for the model. Free some, and try again.")
    last = [x for x in traceback.extract_tb(error.__traceback__) if is_ours(x.filename)][-1]
    return FaultError(
        f"ckpt2onnx failed in its {Path(last.filename).relative_to(_OURS).as_posix()}, line {last.lineno}"
        f"{_releases()} ({type(error).__name__}: {_text(error)}). That is a fault in ckpt2onnx, or in how it "
        "calls the framework. Please report it, with this message."
    )


def _releases() -> str:
    used = (name for name in frameworks.FRAMEWORKS if name in sys.modules)
    versions = ", ".join(f"{name} {frameworks.installed_version(name)}" for name in used)
    return f", with {versions}" if versions else ""


def _text(error: BaseException) -> str:
    message = str(error)
    for frame in _users_frames(error):  # a batch publishes its errors
        message = message.replace(frame.filename, Path(frame.filename).name)
    return textwrap.shorten(message, 400, placeholder=" [...]").rstrip(".")


def is_a_slip(refusal: BaseException | None) -> bool:
    """Whether the code uses a name that does not exist, which no argument or input of ours can cause."""
    error = refusal.__cause__ if refusal else None
    if isinstance(error, AttributeError):
        return isinstance(error.obj, ModuleType) or hasattr(error.obj, "forward")
    return isinstance(error, NameError)


def place_of(error: BaseException) -> str:
    """The last line of the user's code that an error came through, as in " at model.py, line 8"."""
    frames = _users_frames(error)
    return f" at {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [x for x in frames if is_users(x.filename) and x.filename != "--model"]


def is_ours(file: str) -> bool:
    return Path(file).is_relative_to(_OURS)


def is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or path.is_relative_to(_PYTHON)


def is_users(file: str) -> bool:
    """A name such as `<string>` is that of generated code."""
    return not (file.startswith("<") or is_ours(file) or is_installed(Path(file)))
