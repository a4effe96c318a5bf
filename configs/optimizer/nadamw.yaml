summary: NAdam with decoupled weight decay, from torch
citation: Dozat, "Incorporating Nesterov Momentum into Adam", 2016; Loshchilov and Hutter, "Decoupled Weight Decay Regularization", 2019
version: 1
search:
  lr: {log: [1.0e-4, 1.0]}
  beta1: {linear: [0.0, 0.95]}
  beta2: {log_complement: [0.9, 0.9999]}
tasks:
  text:
    settings: {lr: 0.003, weight_decay: 0.02}
    search: {lr: {log: [2.0e-4, 0.1]}}
  image:
    settings: {lr: 0.001, weight_decay: 0.02}
    search: {lr: {log: [3.0e-5, 0.03]}, weight_decay: {log: [0.001, 0.4]}}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 0.005, weight_decay: 0.0}
