summary: Adam with a rectified variance, from torch
citation: Liu et al., "On the Variance of the Adaptive Learning Rate and Beyond", 2020, Algorithm 2
version: 1
search:
  lr: {log: [1.0e-4, 1.0]}
  beta1: {linear: [0.0, 0.95]}
  beta2: {log_complement: [0.9, 0.9999]}
tasks:
  text:
    settings: {lr: 0.003}
    search: {lr: {log: [3.0e-4, 0.3]}}
  image:
    settings: {lr: 0.001}
    search: {lr: {log: [3.0e-5, 0.03]}}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 0.01}
