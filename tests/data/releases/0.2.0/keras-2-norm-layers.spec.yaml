version: 2
inputs: {obs: [3, 4]}
layers:
  - {op: flatten}
  - {op: scale, factor: 0.00784313725490196, shift: -1.0}
  - {op: standardize, weights: normalization}
  - {op: dense, weights: dense}
  - {op: batch_norm, weights: batch_normalization, epsilon: 0.001, activation: relu}
  - {op: dense, weights: dense_1, activation: tanh}
  - {op: layer_norm, weights: layer_normalization, epsilon: 0.001, axes: 1}
  - {op: dense, weights: dense_2}
  - {op: batch_norm, weights: batch_normalization_1, epsilon: 0.02, activation: relu}
  - {op: dense, weights: dense_3}
  - {op: layer_norm, weights: layer_normalization_1, epsilon: 0.05, axes: 1}
  - {name: logits, op: dense, weights: dense_4}
outputs: [logits]
unused: [normalization/count]
