"""Writes an export's shapes, test vectors and tolerance as the C header that replay.c includes."""

import argparse
import json
import math
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

Port = dict[str, Any]

_FLOATS = {"float32": "float", "float64": "double"}
_REMEDY = "Export it with --portable --batch-size 1 --test-vectors, and fix any other size with --input."


def c_type(dtype: str) -> str:
    return _FLOATS.get(dtype, dtype if dtype == "bool" else f"{dtype}_t")


def c_array(port: Port, name: str = "") -> str:
    return f"{c_type(port['dtype'])} {name}" + "".join(f"[{size}]" for size in port["shape"] or [1])


def c_number(number: float) -> str:
    """Floats are hexadecimal, which loses no bit."""
    if not isinstance(number, float):
        return str(int(number))
    return number.hex().replace("inf", "INFINITY").replace("nan", "NAN")


def c_string(text: str) -> str:
    escaped = re.sub(rb"[^\w. ]", lambda found: b"\\%03o" % ord(found[0]), text.encode())
    return f'"{escaped.decode()}"'


def header(manifest: dict[str, Any], vectors: dict[str, np.ndarray], most_episodes: int | None) -> str:
    """An episode is one batch of the vectors, through all their time steps."""
    inputs, outputs, checks = manifest["inputs"], manifest["outputs"], manifest["checks"]
    buffers = {port["name"]: f"port_{index}" for index, port in enumerate(inputs + outputs)}
    new_state = {piece["input"]: buffers[piece["output"]] for piece in manifest["state"]}
    lines = ["/* Written by embed_vectors.py. */"]
    tables: dict[str, list[str]] = {"INPUTS": [], "OUTPUTS": []}
    episodes = set()
    for port in inputs + outputs:
        name, dtype, count = port["name"], port["dtype"], math.prod(port["shape"])
        buffer, recorded = buffers[name], "NULL"
        lines.append(f"static {c_array(port, buffer)};")
        if name in vectors:
            numbers = vectors[name].reshape(checks["steps"], -1, count)[:, :most_episodes]
            episodes.add(numbers.shape[1])
            recorded, listed = f"{buffer}_vectors", ", ".join(map(c_number, numbers.ravel().tolist()))
            lines.append(f"static const {c_type(dtype)} {recorded}[] = {{{listed}}};")
        fields = [c_string(name), dtype.upper() if dtype in _FLOATS else "WHOLE", str(count)]
        fields += [f"sizeof({c_type(dtype)})", buffer, recorded, new_state.get(name, "NULL")]
        tables["INPUTS" if port in inputs else "OUTPUTS"].append(f"    {{{', '.join(fields)}}},")
    for table, rows in tables.items():
        lines += [f"static const Port {table}[] = {{", *rows, "};"]
    parameters = [f"const {c_array(port)}" for port in inputs] + [c_array(port) for port in outputs]
    lines += [
        f"#define EPISODES {min(episodes)}",
        *(f"#define {key.upper()} {checks[key]}" for key in ("steps", "error_scale", "atol", "rtol")),
        f"void model({', '.join(parameters)});",
        f"static void run_model(void) {{ model({', '.join(buffers.values())}); }}",
    ]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="the .json beside the model")
    parser.add_argument("header", type=Path, help="where to write vectors.h")
    parser.add_argument("--episodes", type=int, help="keep only so many, to save flash")
    arguments = parser.parse_args()
    if arguments.episodes is not None and arguments.episodes < 1:
        parser.error("--episodes must be at least 1")
    manifest = json.loads(arguments.manifest.with_suffix(".json").read_text(encoding="utf-8"))
    names = [file["name"] for file in manifest["files"] if file["role"] == "test_vectors"]
    if not names:
        sys.exit(f"error: {manifest['model_file']} has no test vectors. {_REMEDY}")
    for port in manifest["inputs"] + manifest["outputs"]:
        if not all(isinstance(size, int) for size in port["shape"]):
            sys.exit(f"error: '{port['name']}' is {port['shape']}, and C needs fixed sizes. {_REMEDY}")
    vectors = dict(np.load(arguments.manifest.with_name(names[0])))
    arguments.header.write_text(header(manifest, vectors, arguments.episodes))


if __name__ == "__main__":
    main()
