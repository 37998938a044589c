version: 1
inputs: {obs: [null, 5]}
layers:
  - {op: lstm, weights: {weight_ih: rnn/weight_ih_l0, weight_hh: rnn/weight_hh_l0, bias_ih: rnn/bias_ih_l0, bias_hh: rnn/bias_hh_l0}, sequence: all}
  - {name: layer_1, op: lstm, weights: {weight_ih: rnn/weight_ih_l1, weight_hh: rnn/weight_hh_l1, bias_ih: rnn/bias_ih_l1, bias_hh: rnn/bias_hh_l1}, sequence: all}
  - {op: slice, start: -1, axis: 0}
  - {name: layer_3, op: flatten}
  - {op: slice, from: [layer_1], start: -1, axis: 0}
  - {name: layer_5, op: reshape, shape: [6]}
  - {op: add, from: [layer_5, layer_3]}
  - {name: logits, op: dense, weights: head}
outputs: [logits]
