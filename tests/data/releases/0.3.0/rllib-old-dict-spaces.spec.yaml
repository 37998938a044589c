version: 3
written_by: ckpt2onnx 0.3.0
inputs: {obs: [batch, 11]}
layers:
  - {op: dense, weights: _hidden_layers/0/_model/0, activation: tanh}
  - {op: dense, weights: _hidden_layers/1/_model/0, activation: tanh}
  - {name: logits, op: dense, weights: _logits/_model/0}
  - {op: dense, weights: _value_branch_separate/0/_model/0, from: [obs], activation: tanh}
  - {op: dense, weights: _value_branch_separate/1/_model/0, activation: tanh}
  - {name: value, op: dense, weights: _value_branch/_model/0}
outputs: [action]
digest: sha256:a2a6ff728c1617b7a1a659e01890220b4dcfa0d03b0eaa5b69f551d503332651
