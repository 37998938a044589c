version: 1
inputs: {obs: [2, null, null]}
layers:
  - {op: conv, weights: '0', stride: [2, 2], padding: [1, 1], dilation: [1, 1]}
  - {op: batch_norm, weights: '1', epsilon: 1.0e-05, activation: relu}
  - {op: max_pool, size: 2, stride: 2, padding: 0}
  - {op: conv, weights: '4', stride: [1, 1], padding: [0, 0], dilation: [1, 1], groups: 2}
  - {op: global_average_pool, keep: true}
  - {op: flatten}
  - {name: logits, op: dense, weights: '7'}
outputs: [logits]
unused: [1/num_batches_tracked]
