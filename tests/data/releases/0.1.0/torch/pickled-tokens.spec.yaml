version: 1
inputs: {obs: {shape: [], dtype: int64}}
layers:
  - {op: embedding, weights: '0'}
  - {name: logits, op: dense, weights: '1'}
outputs: [logits]
