"""torch.onnx.export, with its default exporter or the legacy one."""

import itertools
import sys

import torch
from job import CHECKPOINT, INPUTS, OUTPUT, WIDTHS, finish

with torch.device("meta"):  # spares the peer an initialisation that the checkpoint would overwrite
    parts = [
        part for pair in itertools.pairwise(WIDTHS) for part in (torch.nn.Linear(*pair), torch.nn.ReLU())
    ]
model = torch.nn.Sequential(*parts[:-1]).eval()
model.load_state_dict(torch.load(CHECKPOINT, weights_only=True), assign=True)
x = torch.from_numpy(INPUTS)
if sys.argv[4] == "legacy":
    settings = {"dynamo": False, "dynamic_axes": {"obs": {0: "batch"}}}
else:
    settings = {"dynamic_shapes": [{0: "batch"}]}
torch.onnx.export(model, (x,), OUTPUT, input_names=["obs"], **settings)
with torch.no_grad():
    finish(model(x).numpy())
