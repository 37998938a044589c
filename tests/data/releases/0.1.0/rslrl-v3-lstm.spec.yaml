version: 1
inputs: {obs: [6], critic_obs: [6]}
layers:
  - {op: lstm, weights: model_state_dict/memory_a/rnn}
  - {op: dense, weights: model_state_dict/actor/0, activation: elu}
  - {op: dense, weights: model_state_dict/actor/2, activation: elu}
  - {name: logits, op: dense, weights: model_state_dict/actor/4}
  - {op: lstm, weights: model_state_dict/memory_c/rnn, from: [critic_obs]}
  - {op: dense, weights: model_state_dict/critic/0, activation: elu}
  - {op: dense, weights: model_state_dict/critic/2, activation: elu}
  - {name: value, op: dense, weights: model_state_dict/critic/4}
outputs: [action]
unused: [model_state_dict/actor_obs_normalizer/_var, model_state_dict/actor_obs_normalizer/count, model_state_dict/critic_obs_normalizer/_var, model_state_dict/critic_obs_normalizer/count, model_state_dict/std]
