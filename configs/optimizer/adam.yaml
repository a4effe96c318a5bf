summary: Adam, from torch
citation: 'Kingma and Ba, "Adam: A Method for Stochastic Optimization", 2015, Algorithm 1'
version: 1
search:
  lr: {log: [1.0e-4, 1.0]}
  beta1: {linear: [0.0, 0.95]}
  beta2: {log_complement: [0.9, 0.9999]}
tasks:
  text:
    settings: {lr: 0.01}
    search: {lr: {log: [2.0e-4, 0.1]}}
  image:
    settings: {lr: 0.001}
    search: {lr: {log: [3.0e-5, 0.03]}}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 0.005}
