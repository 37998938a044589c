"""A network as a Mermaid flowchart, in the fenced form that GitHub renders."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ..adapters import ir
from ..adapters.ir import shapes
from .layer_table import Row, Source, Table, shown_shape, tabulate

# Mermaid refuses more than 500 edges or 50,000 characters, and far fewer boxes than that are legible.
_MOST_BOXES = 80
_MOST_EDGES = 400
_LONGEST_LINE = 60
_PLAIN = " _-/.,:[]()"

Box = Sequence[Row]


def draw(network: ir.Network) -> str:
    table = tabulate(network)
    boxes = _boxes(table)
    inputs: dict[Source, str] = {port.name: f"in{index}" for index, port in enumerate(network.all_inputs)}
    ids = _ids(boxes) | inputs
    lines = [f"{inputs[port.name]}([{_label([_port(port)])}])" for port in network.all_inputs]
    lines += [f"{ids[box[0].id]}[{_label(_describe(box))}]" for box in boxes]
    lines += [f"{ids[start]} --> {ids[end]}" for start, end in _edges(boxes)]
    for index, port in enumerate(network.all_outputs):
        lines.append(f"{ids[table.outputs[port.name]]} --> out{index}([{_label([_port(port)])}])")
    return "\n".join(["```mermaid", "flowchart TD", *(f"    {line}" for line in lines), "```"])


def _boxes(table: Table) -> list[Box]:
    """One box a row. In a large graph, neighbouring rows share one."""
    rows = table.rows
    size = 1
    while True:
        boxes: list[Box] = [rows[start : start + size] for start in range(0, len(rows), size)]
        if len(boxes) <= 1 or (len(boxes) <= _MOST_BOXES and len(_edges(boxes)) <= _MOST_EDGES):
            return boxes
        size = max(size + 1, -(-len(rows) // _MOST_BOXES))


def _ids(boxes: Sequence[Box]) -> dict[Source, str]:
    return {row.id: f"n{box[0].id}" for box in boxes for row in box}


def _edges(boxes: Sequence[Box]) -> list[tuple[Source, Source]]:
    """From an input's name or a box's first row, to a box's first row."""
    first: dict[Source, Source] = {row.id: box[0].id for box in boxes for row in box}
    pairs = (
        (first.get(source, source), first[row.id]) for box in boxes for row in box for source in row.reads
    )
    return [(start, end) for start, end in dict.fromkeys(pairs) if start != end]


def _describe(box: Box) -> list[str]:
    weights = [row.weights for row in box if row.weights]
    shape = shapes.show(box[-1].output)
    if len(box) == 1:
        return [f"{box[0].op} {shape}", *weights]
    counts = Counter(row.op.partition(" ")[0] for row in box)
    kinds = [kind if count == 1 else f"{count} x {kind}" for kind, count in counts.items()]
    lines = [", ".join(kinds[start : start + 4]) for start in range(0, len(kinds), 4)]
    return [f"layers {box[0].id} to {box[-1].id} {shape}", *lines, *weights[:1]]


def _port(port: ir.Port) -> str:
    return f"{port.name} {shapes.show(shown_shape(port.value))}"


def _label(lines: Iterable[str]) -> str:
    """Names come from strangers' files, so all but plain characters are written as Mermaid's entities."""
    cut = [line if len(line) <= _LONGEST_LINE else f"...{line[-_LONGEST_LINE:]}" for line in lines]
    escaped = ("".join(c if c.isalnum() or c in _PLAIN else f"#{ord(c)};" for c in line) for line in cut)
    return f'"{"<br>".join(escaped)}"'
