version: 1
inputs: {obs: [5]}
layers:
  - {op: gru, weights: {weight_ih: cell/weight_ih, weight_hh: cell/weight_hh, bias_ih: cell/bias_ih, bias_hh: cell/bias_hh}}
  - {name: logits, op: dense, weights: head}
outputs: [logits]
unused: [state]
