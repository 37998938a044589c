"""The ways in which a torch model reaches the exporter."""

import torch

from tests.support import assert_close
from tests.torch_models import lively


def inputs(case, batch, seed=0):
    generator, made = torch.Generator().manual_seed(seed), []
    for row in case.rows:
        shape, convert = row if row and callable(row[-1]) else (row, torch.clone)
        made.append(convert(torch.randn(batch, *shape, generator=generator)))
    return tuple(made)


def program(module, example, is_dynamic=True):
    shapes = torch.export.ShapesCollection()
    for x in example if is_dynamic else ():
        shapes[x] = {0: torch.export.Dim.DYNAMIC}
    return torch.export.export(module, example, dynamic_shapes=shapes if is_dynamic else None)


def pickled(module, case, path):
    torch.save(module, path)


def scripted(module, case, path):
    torch.jit.script(module).save(path)


def traced(module, case, path):
    torch.jit.trace(module, inputs(case, 2), check_trace=False).save(path)


def traced_on_one_row(module, case, path):
    with torch.no_grad():  # attention layers then record their fused kernels
        torch.jit.trace(module, inputs(case, 1), check_trace=False).save(path)


def exported(module, case, path):
    torch.export.save(program(module, inputs(case, 11)), path)


def exported_at_three(module, case, path):
    torch.export.save(program(module, inputs(case, 3), is_dynamic=False), path)


def exported_at_one(module, case, path):
    torch.export.save(program(module, inputs(case, 1), is_dynamic=False), path)


def decomposed(module, case, path):
    torch.export.save(program(module, inputs(case, 11)).run_decompositions(), path)


def live(module, case, path):
    """Nothing is saved."""


def assert_matches(model, module, case):
    x = inputs(case, 7, seed=1)
    got = model({name: values.numpy() for name, values in zip(model.inputs, x, strict=True)})
    assert_close(got, module(*x))


def check(case, route, folder, export, **options):
    """Export a case through a route, and hold it against torch at another batch size."""
    module, path = lively(case.make()), folder / "model.pt2"
    source = module if route is live else path
    route(module, case, path)
    if route is live:
        options["example_inputs"] = inputs(case, 2)
    if route in (pickled, scripted):
        row = inputs(case, 1)[0]
        options["input"] = f"obs={','.join(map(str, row.shape[1:]))}:{str(row.dtype).removeprefix('torch.')}"
    model = export(source, require="model" if route is live else "recorded", **options)
    assert_matches(model, module, case)
    return model
