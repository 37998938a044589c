"""Results as Markdown."""


def table(header, rows):
    lines = [" | ".join(map(str, row)) for row in (header, ["---"] * len(header), *rows)]
    return "".join(f"| {line} |\n" for line in lines)


def timings(results):
    rows = [[name, result, f"{result.peak_mib:,.0f}"] for name, result in results.items()]
    rounds = len(next(iter(results.values())).seconds)
    return table(["Command", f"Median of {rounds} (range)" if rounds > 1 else "One run", "Peak MiB"], rows)


def ratios(found):
    return table(["Ratio", "Measured"], [[what, f"{ratio:.2f}"] for what, ratio in found.items()])


def latencies(times, sizes):
    """`times` has the quartiles of each graph's microseconds at each size of the inputs."""
    unit, factor = ("ms", 1000) if min(x[0][1] for x in times.values()) > 1000 else ("µs", 1)
    rows = [
        [name, *("{1:,.1f} ({0:,.1f} to {2:,.1f})".format(*(x / factor for x in each)) for each in quartiles)]
        for name, quartiles in times.items()
    ]
    return table([f"Median {unit} (quartiles)", *map(size_name, sizes)], rows)


def size_name(size):
    """A size is a batch, or a batch and a length."""
    batch, _, length = size.partition("x")
    return f"batch {batch}, {length} tokens" if length else f"batch {batch}"
