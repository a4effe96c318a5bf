summary: Adam scaled by the spread of the gradient around its average
citation: 'Zhuang et al., "AdaBelief Optimizer: Adapting Stepsizes by the Belief in Observed Gradients", 2020, Algorithm 2'
version: 1
search:
  lr: {log: [1.0e-4, 1.0]}
  beta1: {linear: [0.0, 0.95]}
  beta2: {log_complement: [0.9, 0.9999]}
  eps: {log: [1.0e-16, 1.0e-8]}
tasks:
  text:
    settings: {lr: 0.01, eps: 1.0e-12}
    search: {lr: {log: [2.0e-4, 0.1]}}
  image:
    settings: {lr: 0.001, eps: 1.0e-8}
    search: {lr: {log: [3.0e-5, 0.03]}}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 0.005, beta1: 0.5, eps: 1.0e-11}
