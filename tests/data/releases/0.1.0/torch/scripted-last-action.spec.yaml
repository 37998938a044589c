version: 1
inputs: {obs: [5]}
layers:
  - {name: layer_0, op: recall, shape: [3]}
  - {op: concat, from: [obs, layer_0], axis: 0}
  - {op: dense, weights: net/0, activation: relu}
  - {name: layer_5, op: dense, weights: net/2, activation: tanh}
  - {name: logits, op: store, from: [layer_0, layer_5]}
outputs: [logits]
unused: [state]
