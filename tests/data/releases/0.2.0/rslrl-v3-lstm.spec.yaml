version: 2
inputs: {obs: [6]}
layers:
  - {op: lstm, weights: model_state_dict/memory_a/rnn}
  - {op: dense, weights: model_state_dict/actor/0, activation: elu}
  - {op: dense, weights: model_state_dict/actor/2, activation: elu}
  - {name: logits, op: dense, weights: model_state_dict/actor/4}
outputs: [action]
unused: [model_state_dict/actor_obs_normalizer/_var, model_state_dict/actor_obs_normalizer/count, model_state_dict/critic/0/bias, model_state_dict/critic/0/weight, model_state_dict/critic/2/bias, model_state_dict/critic/2/weight, model_state_dict/critic/4/bias, model_state_dict/critic/4/weight, model_state_dict/critic_obs_normalizer/_mean, model_state_dict/critic_obs_normalizer/_std, model_state_dict/critic_obs_normalizer/_var, model_state_dict/critic_obs_normalizer/count, model_state_dict/memory_c/rnn/bias_hh_l0, model_state_dict/memory_c/rnn/bias_ih_l0, model_state_dict/memory_c/rnn/weight_hh_l0, model_state_dict/memory_c/rnn/weight_ih_l0, model_state_dict/std]
