summary: Adam with Nesterov's momentum, from torch
citation: Dozat, "Incorporating Nesterov Momentum into Adam", 2016
version: 1
tasks:
  text:
    settings: {lr: 0.003}
  image:
    settings: {lr: 0.001}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 0.005}
