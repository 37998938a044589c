"""torch.onnx.export on the actor of examples/actor."""

import runpy
from pathlib import Path

import torch
from job import CHECKPOINT, OUTPUT, finish, rows

model = runpy.run_path(Path(__file__).parents[2] / "examples/actor/model.py")["Actor"](33, 4).eval()
model.load_state_dict(torch.load(CHECKPOINT, weights_only=True))
x = torch.from_numpy(rows(33))
torch.onnx.export(model, (x,), OUTPUT, dynamic_shapes=[{0: "batch"}])
with torch.no_grad():
    finish([x], model(x).numpy())
