version: 3
written_by: ckpt2onnx 0.3.0
guessed: true  # check this file against the model's code, and then delete this line
inputs: {obs: [batch, 4]}
layers:
  - {op: dense, weights: Dense_0, activation: tanh}
  - {name: Dense_1, op: dense, weights: Dense_1, activation: tanh}
  - {name: logits, op: dense, weights: Dense_2}
  - {name: value, op: dense, weights: Dense_3, from: [Dense_1]}
outputs: [logits]
digest: sha256:a27d797713602ef9eef45c37d83e5f29c67bd1a521af56b992f0476763c65e87
