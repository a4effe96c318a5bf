summary: 3-layer AWD-LSTM (24M parameters) on Penn Treebank, after Merity et al. 2018; for GPUs
class: bench.tasks.language:LanguageModel
version: 1
family: text
dataset: ptb
bf16_is_faster_on: [cuda]
weight_decay: 1.2e-6
decoupled_weight_decay: 0.02
recipe:
  epochs: 200
  batch_size: 20
  clip: 0.25
  evaluations: 200
  schedule: {name: step, milestones: [0.5, 0.725]}
settings:
  embedding: 400
  hidden: 1150
  layers: 3
  length: 70
  dropout: 0.4
  dropout_input: 0.4
  dropout_hidden: 0.25
  dropout_embedding: 0.1
  weight_drop: 0.5
  activation_penalty: 2.0
  temporal_penalty: 1.0
  input_gain: 0.0  # 0 keeps PyTorch's initialization; otherwise Xavier with this gain
limits:
  embedding: "[1, 65536]"
  hidden: "[1, 65536]"
  layers: "[1, 64]"
  length: "[1, 65536]"
  dropout: "[0, 1)"
  dropout_input: "[0, 1)"
  dropout_hidden: "[0, 1)"
  dropout_embedding: "[0, 1)"
  weight_drop: "[0, 1)"
  activation_penalty: "[0, inf)"
  temporal_penalty: "[0, inf)"
  input_gain: "[0, inf)"
