version: 3
written_by: ckpt2onnx 0.3.0
inputs: {obs: [batch, 33]}
layers:
  - {op: clip, low: -10.0, high: 10.0}
  - {name: embed, op: dense, weights: embed}
  - {op: layer_norm, weights: norm}
  - {name: hidden, op: dense, weights: hidden, activation: gelu}
  - {op: add, from: [embed, hidden]}
  - {name: head, op: dense, weights: head, activation: tanh}
  - {name: logits, op: multiply, from: [head, 2.0]}
outputs: [logits]
tensors:
  embed/weight: [64, 33]
  embed/bias: [64]
  norm/weight: [64]
  norm/bias: [64]
  hidden/weight: [64, 64]
  hidden/bias: [64]
  head/weight: [4, 64]
  head/bias: [4]
hyperparameters:
  actions: 4
  max_action: 2.0
  observations: 33
code:
  examples/actor/model.py: {torch: 'sha256:ebb1eb669706bca9', nn: 'sha256:856bbe61545be05f', Actor: 'sha256:af780af0d257eecd'}
digest: sha256:62b8d5a019deaf7a805e0d672871733ca80157c2f5b784ff2d670486c87e4acd
