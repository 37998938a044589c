version: 1
inputs: {obs: [5]}
layers:
  - {op: dense, weights: '0', activation: tanh}
  - {op: gru, weights: '2'}
  - {name: logits, op: dense, weights: '3'}
outputs: [logits]
