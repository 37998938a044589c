inputs:
  obs: [5]
layers:
- {op: dense, weights: {weight: sequential_2/dense_5_W, bias: sequential_2/dense_5_b}, activation: tanh}
- {op: dense, weights: {weight: sequential_2/dense_6_W, bias: sequential_2/dense_6_b}, activation: relu}
- {op: dense, weights: {weight: dense_7_W, bias: dense_7.dense_7_b}}
unused: [dense_8/dense_8_W, dense_8/dense_8_b]
