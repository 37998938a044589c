# This is a guess. A spec counts as recorded, so check it against the model's code before you use it.
version: 2
inputs: {obs: [4]}
layers:
  - {op: dense, weights: Dense_0, activation: tanh}
  - {name: Dense_1, op: dense, weights: Dense_1, activation: tanh}
  - {name: logits, op: dense, weights: Dense_2}
  - {name: value, op: dense, weights: Dense_3, from: [Dense_1]}
outputs: [logits]
