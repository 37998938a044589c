version: 1
inputs: {obs: [5]}
layers:
  - {op: dense, weights: '0'}
  - {op: layer_norm, weights: '1', epsilon: 0.1, axes: 1, activation: 'leaky_relu:0.2'}
  - {op: dense, weights: '3'}
  - {op: rms_norm, weights: '4', epsilon: 1.1920928955078125e-07, axes: 1}
  - {op: prelu, weights: '5'}
  - {name: logits, op: dense, weights: '6', activation: softmax}
outputs: [logits]
