version: 1
inputs: {obs: [4]}
layers:
  - {op: dense, weights: Dense_0, activation: tanh}
  - {name: layer_3, op: dense, weights: Dense_1, activation: tanh}
  - {name: logits, op: dense, weights: Dense_2}
  - {name: value, op: dense, weights: Dense_3, from: [layer_3]}
outputs: [logits]
