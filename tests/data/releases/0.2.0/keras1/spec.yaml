# This is a guess. A spec counts as recorded, so check it against the model's code before you use it.
version: 2
inputs: {obs: [5]}
layers:
  - {op: dense, weights: sequential_2/dense_5, activation: relu}
  - {name: sequential_2/dense_6, op: dense, weights: sequential_2/dense_6, activation: relu}
  - {name: logits, op: dense, weights: dense_7}
  - {name: value, op: dense, weights: dense_8, from: [sequential_2/dense_6]}
outputs: [logits]
