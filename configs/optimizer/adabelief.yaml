summary: Adam scaled by the spread of the gradient around its average
citation: 'Zhuang et al., "AdaBelief Optimizer: Adapting Stepsizes by the Belief in Observed Gradients", 2020, Algorithm 2'
version: 1
tasks:
  text:
    settings: {lr: 0.01, eps: 1.0e-12}
  image:
    settings: {lr: 0.001, eps: 1.0e-8}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 0.005, beta1: 0.5, eps: 1.0e-11}
