"""Results as Markdown."""


def table(header, rows):
    lines = [" | ".join(map(str, row)) for row in (header, ["---"] * len(header), *rows)]
    return "".join(f"| {line} |\n" for line in lines)


def timings(results):
    rows = [[name, result, f"{result.peak_mib:,.0f}"] for name, result in results.items()]
    rounds = len(next(iter(results.values())).seconds)
    return table(["Command", f"Median of {rounds} (range)", "Peak MiB"], rows)


def goals(*rows):
    return table(["Ratio", "Measured", "Goal", "Met"], rows)


def at_least(what, ratio, goal):
    return [what, f"{ratio:.2f}", f"at least {goal}", "yes" if ratio >= goal else "**no**"]


def at_most(what, ratio, goal):
    return [what, f"{ratio:.2f}", f"at most {goal}", "yes" if ratio <= goal else "**no**"]


def latencies(times, batches):
    """`times` has the quartiles of each graph at each batch size."""
    rows = [
        [name, *(f"{middle:,.0f} ({low:,.0f} to {high:,.0f})" for low, middle, high in quartiles)]
        for name, quartiles in times.items()
    ]
    return table(["Graph from", *(f"Batch {batch}, µs (quartiles)" for batch in batches)], rows)
