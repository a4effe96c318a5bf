summary: Adam with a rectified variance, from torch
citation: Liu et al., "On the Variance of the Adaptive Learning Rate and Beyond", 2020, Algorithm 2
version: 1
tasks:
  text:
    settings: {lr: 0.003}
  image:
    settings: {lr: 0.001}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 0.01}
