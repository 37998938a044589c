version: 1
inputs: {obs: [5]}
layers:
  - {op: reshape, shape: [-1]}
  - {op: lstm, weights: {weight_ih: rnn/weight_ih_l0, weight_hh: rnn/weight_hh_l0, bias_ih: rnn/bias_ih_l0, bias_hh: rnn/bias_hh_l0}}
  - {op: lstm, weights: {weight_ih: rnn/weight_ih_l1, weight_hh: rnn/weight_hh_l1, bias_ih: rnn/bias_ih_l1, bias_hh: rnn/bias_hh_l1}}
  - {op: reshape, shape: [-1]}
  - {op: dense, weights: actor/0, activation: elu}
  - {name: logits, op: dense, weights: actor/2}
outputs: [logits]
unused: [cell_state, hidden_state]
