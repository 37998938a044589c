version: 1
inputs: {obs: [11]}
layers:
  - {op: dense, weights: _hidden_layers/0/_model/0, activation: tanh}
  - {name: layer_3, op: dense, weights: _hidden_layers/1/_model/0, activation: tanh}
  - {op: dense, weights: _value_branch_separate/0/_model/0, from: [obs], activation: tanh}
  - {name: layer_7, op: dense, weights: _value_branch_separate/1/_model/0, activation: tanh}
  - {name: logits, op: dense, weights: _logits/_model/0, from: [layer_3]}
  - {name: value, op: dense, weights: _value_branch/_model/0, from: [layer_7]}
outputs: [action]
