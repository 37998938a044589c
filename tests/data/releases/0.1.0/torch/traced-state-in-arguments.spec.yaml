version: 1
inputs: {obs: [5]}
layers:
  - {op: reshape, shape: [-1]}
  - {op: lstm, weights: {weight_ih: rnn/weight_ih_l0, weight_hh: rnn/weight_hh_l0, bias_ih: rnn/bias_ih_l0, bias_hh: rnn/bias_hh_l0}}
  - {op: reshape, shape: [-1]}
  - {name: logits, op: dense, weights: head}
outputs: [logits]
