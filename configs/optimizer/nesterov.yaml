summary: SGD with Nesterov's momentum, from torch
citation: Sutskever et al., "On the Importance of Initialization and Momentum in Deep Learning", 2013
version: 1
search:
  lr: {log: [1.0e-4, 1.0]}
  momentum: {log_complement: [0.5, 0.99]}
tasks:
  text:
    settings: {lr: 3.0}
    search: {lr: {log: [0.1, 30.0]}}
  image:
    settings: {lr: 0.1}
    search: {lr: {log: [0.003, 1.0]}}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 2.0}
