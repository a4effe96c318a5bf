summary: Adam, from torch
citation: 'Kingma and Ba, "Adam: A Method for Stochastic Optimization", 2015, Algorithm 1'
version: 1
tasks:
  text:
    settings: {lr: 0.01}
  image:
    settings: {lr: 0.001}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 0.005}
