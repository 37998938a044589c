"""torch.onnx.export on a saved program, checked on the example inputs that the program holds."""

import torch
from job import CHECKPOINT, OUTPUT, finish

program = torch.export.load(CHECKPOINT)
inputs, _ = program.example_inputs
torch.onnx.export(program, f=OUTPUT)
with torch.no_grad():
    finish(inputs, torch.utils._pytree.tree_leaves(program.module()(*inputs))[0].numpy())
