version: 3
written_by: ckpt2onnx 0.3.0
inputs: {obs: [batch, 6]}
layers:
  - {op: lstm, weights: model_state_dict/memory_a/rnn}
  - {op: dense, weights: model_state_dict/actor/0, activation: elu}
  - {op: dense, weights: model_state_dict/actor/2, activation: elu}
  - {name: logits, op: dense, weights: model_state_dict/actor/4}
outputs: [action]
unused: [model_state_dict/actor_obs_normalizer/_mean, model_state_dict/actor_obs_normalizer/_std, model_state_dict/actor_obs_normalizer/_var, model_state_dict/actor_obs_normalizer/count, model_state_dict/critic/0/bias, model_state_dict/critic/0/weight, model_state_dict/critic/2/bias, model_state_dict/critic/2/weight, model_state_dict/critic/4/bias, model_state_dict/critic/4/weight, model_state_dict/critic_obs_normalizer/_mean, model_state_dict/critic_obs_normalizer/_std, model_state_dict/critic_obs_normalizer/_var, model_state_dict/critic_obs_normalizer/count, model_state_dict/memory_c/rnn/bias_hh_l0, model_state_dict/memory_c/rnn/bias_ih_l0, model_state_dict/memory_c/rnn/weight_hh_l0, model_state_dict/memory_c/rnn/weight_ih_l0, model_state_dict/std]
digest: sha256:494a1346404a1a7ed00eeb4cc7b3056acfb3b376ba75b2ef80a5b493a7b64577
