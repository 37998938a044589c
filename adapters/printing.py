"""Names come from strangers' files. In what we print they must not steer the terminal or forge a line."""

from collections.abc import Iterable, Sequence


def printable(line: str) -> str:
    """One line, with line breaks and other control characters written as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def as_text(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(len(row[i]) for row in (header, *rows)) for i in range(len(header))]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows)]
