version: 2
inputs: {obs: [33]}
layers:
  - {op: clip, low: -10.0, high: 10.0}
  - {name: embed, op: dense, weights: embed}
  - {op: layer_norm, weights: norm, epsilon: 1.0e-05, axes: 1}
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
