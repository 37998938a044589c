version: 1
inputs: {obs: [5]}
layers:
  - {op: scale, mean: [0.11162164807319641, 0.3155551552772522, -1.28994882106781, 0.15056782960891724, -0.5986458659172058]}
  - {op: scale, factor: [1.273745674375399, 1.610206813014677, 0.9813451904853493, 2.5992387758311337, 1.5798032542611984]}
  - {name: layer_2, op: clip, low: -3.0, high: 3.0}
  - {name: layer_4, op: dense, weights: first, activation: 'leaky_relu:0.2'}
  - {op: layer_norm, weights: norm, epsilon: 1.0e-05, axes: 1}
  - {op: dense, weights: inner, activation: gelu}
  - {name: layer_8, op: dense, weights: {weight: raw}, layout: in_out}
  - {name: layer_9, op: add, from: [layer_4, layer_8]}
  - {op: concat, from: [layer_9, layer_2], axis: 0}
  - {name: layer_11, op: dense, weights: out}
  - {name: layer_12, op: slice, stop: 3, axis: 0}
  - {op: slice, from: [layer_11], start: 3, stop: 6, axis: 0}
  - {op: activation, from: [layer_12], activation: tanh}
  - {op: scale, factor: 2.0}
  - {op: scale, factor: -1.0}
  - {name: logits, op: scale, shift: 1.0}
outputs: [logits]
unused: [mean, var]
