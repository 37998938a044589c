version: 3
written_by: ckpt2onnx 0.3.0
inputs: {obs: [batch, 3, 4]}
layers:
  - {name: obs/flatten, op: flatten}
  - {name: obs/multiply, op: multiply, from: [obs/flatten, 0.007843138]}
  - {op: add, from: [obs/multiply, -1.0]}
  - {op: standardize, weights: normalization}
  - {op: dense, weights: dense}
  - {op: batch_norm, weights: batch_normalization, activation: relu}
  - {op: dense, weights: dense_1, activation: tanh}
  - {op: layer_norm, weights: layer_normalization}
  - {op: dense, weights: dense_2}
  - {op: batch_norm, weights: batch_normalization_1, epsilon: 0.02, activation: relu}
  - {op: dense, weights: dense_3}
  - {op: layer_norm, weights: layer_normalization_1, epsilon: 0.05}
  - {name: logits, op: dense, weights: dense_4}
outputs: [logits]
unused: [normalization/count]
digest: sha256:717f7ea25c325c70f5cec9868b695e154a8f77e5aa3e1994a0e82830978cbe39
