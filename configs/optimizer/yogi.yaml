summary: Adam with additive updates of the second moment
citation: Zaheer et al., "Adaptive Methods for Nonconvex Optimization", 2018
version: 1
tasks:
  text:
    settings: {lr: 0.01}
  image:
    settings: {lr: 0.01}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 0.05}
