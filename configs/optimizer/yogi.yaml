summary: Adam with additive updates of the second moment
citation: Zaheer et al., "Adaptive Methods for Nonconvex Optimization", 2018
version: 1
search:
  lr: {log: [1.0e-4, 1.0]}
  beta1: {linear: [0.0, 0.95]}
  beta2: {log_complement: [0.9, 0.9999]}
  eps: {log: [1.0e-8, 0.01]}
tasks:
  text:
    settings: {lr: 0.01}
    search: {lr: {log: [0.002, 2.0]}}
  image:
    settings: {lr: 0.01}
    search: {lr: {log: [3.0e-4, 0.3]}}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 0.05}
