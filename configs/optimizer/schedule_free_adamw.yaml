summary: AdamW with averaging in place of a schedule, from the authors' package
citation: Defazio et al., "The Road Less Scheduled", 2024
version: 1
requires: schedulefree
search:
  lr: {log: [1.0e-4, 1.0]}
  beta1: {log_complement: [0.8, 0.99]}
  beta2: {log_complement: [0.9, 0.9999]}
tasks:
  text:
    settings: {lr: 0.01, weight_decay: 0.02, warmup_steps: 100}
    search: {lr: {log: [7.0e-4, 0.6]}}
  image:
    settings: {lr: 0.005, weight_decay: 0.02, warmup_steps: 100}
    search: {lr: {log: [2.0e-4, 0.1]}, weight_decay: {log: [0.001, 0.4]}}
  synthetic:
    settings: {lr: 0.05}
  ptb_small:
    settings: {lr: 0.02, weight_decay: 0.0}
