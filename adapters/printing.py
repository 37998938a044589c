"""Names come from strangers' files. In what we print they must not steer the terminal or forge a line."""

from collections.abc import Iterable


def printable(line: str) -> str:
    """One line, with line breaks and other control characters written as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def as_text(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))
