summary: Adam that estimates its own step size, from the authors' package
citation: 'Mishchenko and Defazio, "Prodigy: An Expeditiously Adaptive Parameter-Free Learner", 2024'
version: 1
requires: prodigyopt
search:
  d_coef: {log: [0.1, 10.0]}
  beta1: {linear: [0.0, 0.95]}
  beta2: {log_complement: [0.9, 0.9999]}
tasks:
  text:
    settings: {lr: 1.0, weight_decay: 0.02}
  image:
    settings: {lr: 1.0, weight_decay: 0.02}
    search: {weight_decay: {log: [0.001, 0.4]}}
  synthetic:
    settings: {lr: 1.0}
  ptb_small:
    settings: {d_coef: 0.1, weight_decay: 0.0}
    search: {d_coef: {log: [0.01, 1.0]}}
