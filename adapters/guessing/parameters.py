"""What the name of a constructor's parameter says of its value."""

import re
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal[
    "device", "activation", "text", "flag", "table", "heads", "count", "step", "side", "shape", "widths",
    "fraction", "size", "unknown",
]  # fmt: skip

USUAL_SIDES = (8, 28, 32, 42, 48, 64, 84, 96, 128, 224, 256)  # of an image

# The first match wins.
_KINDS: tuple[tuple[Kind, str], ...] = (
    ("device", r"(\w+_)?device|dev"),
    ("activation", r"(\w+_)?(act|activ|activation|nonlin\w*)(_?(fn|func\w*|cls|class|layer|name))?"),
    ("text", r"(\w+_)?(name|dir|path|file|mode|type|kind|method|folder)"),
    ("flag", r"(use|is|has|with|do|enable)_\w+|bias|bidirectional|dueling|batch_?norm|continuous|discrete"),
    ("table", r"(\w+_)?(cfg|config\w*|conf|args|opts?|options|h?params|hyper\w*|settings|envs?|space)"),
    ("heads", r"(\w+_)?n?(heads?|groups)(_\w+)?"),
    ("count", r"(n|num|nb|no)_?(\w+_)?(layers?|blocks?|stages)|(\w+_)?depth|layers?_(num|count|n)"),
    ("step", r"(\w+_)?(kernel|stride|pad|dilation|patch|pool)\w*|filter_size"),
    ("side", r"(img|image|screen|frame|board|grid)_?(size|dim|h\w*|w\w*)|height|h|w|rows|cols|resolution"),
    ("shape", r"\w*shape"),
    ("widths", r"(\w+_)?(sizes|dims|widths|layers|hiddens|arch\w*|list|blocks)"),
    (
        "fraction",
        r"\w*(drop|rate|prob|limit|scale|bound|std|gain|slope|temp)\w*|(\w+_)?(lr|eps\w*|alpha|beta)",
    ),
    ("fraction", r"(max|min)_(act\w*|torque|force|vel\w*|speed)|\w*(high|low|_max|_min|gamma|tau|sigma)|p"),
    ("size", r"\w*(size|dim|width|hid|feature|channel|unit|class|input|output|action|state|obs|vocab)\w*"),
    ("size", r"(n|num|d|nb)_\w+|n|\w+_(in|out|ch)|(in|out)_\w+"),
)


def kind_of(name: str) -> Kind:
    return next((kind for kind, pattern in _KINDS if re.fullmatch(pattern, name.lower())), "unknown")


def may_show_in_shapes(name: str) -> bool:
    return kind_of(name) in ("count", "side", "shape", "widths", "size", "unknown")


def is_incidental(name: str) -> bool:
    """Whether it is one that models take, and that their answers hardly ever depend on."""
    return bool(re.fullmatch(r"(\w+_)?(seed|device|lr|rate|dir|path|file|name|dropout)", name.lower()))
