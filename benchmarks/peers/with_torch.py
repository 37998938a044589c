"""torch.onnx.export, with its default exporter or the legacy one."""

import itertools
import sys

import torch
from job import CHECKPOINT, OUTPUT, finish, rows

MODE, WIDTHS = sys.argv[3], [int(width) for width in sys.argv[4:]]
INPUTS = rows(WIDTHS[0])

with torch.device("meta"):  # spares the peer an initialisation that the checkpoint would overwrite
    parts = [
        part for pair in itertools.pairwise(WIDTHS) for part in (torch.nn.Linear(*pair), torch.nn.ReLU())
    ]
model = torch.nn.Sequential(*parts[:-1]).eval()
model.load_state_dict(torch.load(CHECKPOINT, weights_only=True), assign=True)
x = torch.from_numpy(INPUTS)
if MODE == "legacy":
    settings = {"dynamo": False, "dynamic_axes": {"obs": {0: "batch"}}}
else:
    settings = {"dynamic_shapes": [{0: "batch"}]}
torch.onnx.export(model, (x,), OUTPUT, input_names=["obs"], **settings)
with torch.no_grad():
    finish([INPUTS], model(x).numpy())
