"""Measures the sections that it is given, and prints Markdown tables. It needs Linux and 16 GiB of memory."""

import argparse
import re
import shutil

from . import graphs, networks, scaling
from .measure import ROOT, WORK

PAGE = ROOT / "docs/benchmarks.md"
SECTIONS = {
    section.__name__: section
    for section in (
        graphs.resnet,
        graphs.minilm,
        graphs.minilm_fixed,
        graphs.gpt2,
        graphs.int8,
        graphs.actor,
        networks.small,
        networks.large,
        networks.huge,
        scaling.scaling,
        networks.batch,
        networks.inference,
    )
}


def chosen(text):
    """`small` or `small:3`, as the section's name and its arguments."""
    name, _, rounds = text.partition(":")
    if name not in SECTIONS or (rounds and int(rounds) < 1):
        raise argparse.ArgumentTypeError(f"give one of {', '.join(SECTIONS)}, with at least one round")
    return name, [int(rounds)] if rounds else []


def write(name, tables):
    """Replace what stands between the section's two comments in the page."""
    start, end = f"<!-- {name} -->\n", f"<!-- /{name} -->"
    before, _, after = re.split(f"{start}|{end}", PAGE.read_text())
    PAGE.write_text(f"{before}{start}{tables}\n{end}{after}")
    if name == "small":
        shutil.copy(WORK / "benchmark.png", PAGE.parent)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", type=chosen, metavar="SECTION[:ROUNDS]", help=", ".join(SECTIONS)
    )
    parser.add_argument("--write", action="store_true", help="put the tables into docs/benchmarks.md")
    arguments = parser.parse_args()
    for name, rounds in arguments.sections or map(chosen, SECTIONS):
        print(f"## {SECTIONS[name].__doc__}\n", flush=True)
        tables = "\n".join(SECTIONS[name](*rounds))
        print(tables, flush=True)
        if arguments.write:
            write(name, tables)


if __name__ == "__main__":
    main()
