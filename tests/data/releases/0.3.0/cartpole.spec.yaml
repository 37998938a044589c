version: 2
written_by: ckpt2onnx 0.3.0
guessed: true  # check this file against the model's code, and then delete this line
inputs: {obs: [4]}
layers:
  - {op: dense, weights: Dense_0, activation: tanh}
  - {name: Dense_1, op: dense, weights: Dense_1, activation: tanh}
  - {name: logits, op: dense, weights: Dense_2}
  - {name: value, op: dense, weights: Dense_3, from: [Dense_1]}
outputs: [logits]
digest: sha256:e458a677bb2d2cf2b3db24eaae97226d034ca690adc91c5c07c9f8478e1df364
