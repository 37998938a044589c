version: 3
written_by: ckpt2onnx 0.3.0
inputs: {ids: {shape: [batch, seq], dtype: int64}, padding: {shape: [batch, seq], dtype: bool}}
layers:
  - {op: remainder, from: [ids, 30]}
  - {name: words, op: embedding, weights: words}
  - {op: transpose, axes: [1, 0, 2]}
  - {op: dense, weight: block/self_attn/in_proj_weight, bias: block/self_attn/in_proj_bias}
  - {op: reshape, shape: [1, seq, batch, 3, 16]}
  - {op: transpose, axes: [3, 1, 2, 0, 4]}
  - {name: block/self_attn/reshape, op: reshape, shape: [3, seq, batch, 16]}
  - {op: slice, stop: 1, axis: 0}
  - {op: reshape, shape: [seq, 2*batch, 8]}
  - {op: transpose, axes: [1, 0, 2]}
  - {name: block/self_attn/reshape_2, op: reshape, shape: [batch, 2, seq, 8]}
  - {op: slice, from: [block/self_attn/reshape], start: 1, stop: 2, axis: 0}
  - {op: reshape, shape: [seq, 2*batch, 8]}
  - {op: transpose, axes: [1, 0, 2]}
  - {name: block/self_attn/reshape_3, op: reshape, shape: [batch, 2, seq, 8]}
  - {op: slice, from: [block/self_attn/reshape], start: 2, stop: 3, axis: 0}
  - {op: reshape, shape: [seq, 2*batch, 8]}
  - {op: transpose, axes: [1, 0, 2]}
  - {name: block/self_attn/reshape_4, op: reshape, shape: [batch, 2, seq, 8]}
  - {name: expand, op: expand, from: [0.0], shape: [batch, seq]}
  - {op: where, from: [padding, -.inf, expand]}
  - {op: reshape, shape: [batch, 1, 1, seq]}
  - {name: padding/expand, op: expand, shape: [1, 2, 1, 1]}
  - {op: attention, from: [block/self_attn/reshape_2, block/self_attn/reshape_3, block/self_attn/reshape_4, padding/expand]}
  - {op: transpose, axes: [2, 0, 1, 3]}
  - {op: reshape, shape: [batch*seq, 16]}
  - {op: dense, weights: block/self_attn/out_proj}
  - {op: reshape, shape: [seq, batch, 16]}
  - {name: block/self_attn/out_proj/transpose, op: transpose, axes: [1, 0, 2]}
  - {op: add, from: [words, block/self_attn/out_proj/transpose]}
  - {name: block/norm1, op: layer_norm, weights: block/norm1}
  - {op: dense, weights: block/linear1, activation: relu}
  - {name: block/linear2, op: dense, weights: block/linear2}
  - {op: add, from: [block/norm1, block/linear2]}
  - {name: logits, op: layer_norm, weights: block/norm2}
outputs: [logits]
tensors:
  words/weight: [30, 16]
  block/self_attn/in_proj_weight: [48, 16]
  block/self_attn/in_proj_bias: [48]
  block/self_attn/out_proj/weight: [16, 16]
  block/self_attn/out_proj/bias: [16]
  block/linear1/weight: [24, 16]
  block/linear1/bias: [24]
  block/linear2/weight: [16, 24]
  block/linear2/bias: [16]
  block/norm1/weight: [16]
  block/norm1/bias: [16]
  block/norm2/weight: [16]
  block/norm2/bias: [16]
code:
  encoder.py: {nn: 'sha256:856bbe61545be05f', Encoder: 'sha256:1372edfd40e580b2'}
digest: sha256:39d1db5ae09e410ef3ff22a613df94a87a5d095a0d2cc332f0f15e52557d605b
