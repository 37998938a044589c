version: 1
inputs: {obs: [2, null, null]}
layers:
  - {op: scale, factor: 0.00392156862745098}
  - {op: conv, weights: body/0, stride: [2, 2], padding: [1, 1], dilation: [1, 1]}
  - {op: batch_norm, weights: body/1, epsilon: 1.0e-05, activation: relu}
  - {op: max_pool, size: [2, 2], stride: [2, 2], padding: [0, 0]}
  - {op: conv, weights: body/4, stride: [1, 1], padding: [0, 0], dilation: [1, 1], groups: 2}
  - {op: average_pool, size: [2, 2], stride: [1, 1], padding: [0, 0], count_padding: true}
  - {op: reshape, shape: [-1]}
  - {name: logits, op: dense, weights: head}
outputs: [logits]
unused: [body/1/num_batches_tracked]
