summary: SGD with Nesterov's momentum, from torch
citation: Sutskever et al., "On the Importance of Initialization and Momentum in Deep Learning", 2013
version: 1
tasks:
  text:
    settings: {lr: 3.0}
  image:
    settings: {lr: 0.1}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 2.0}
