summary: Zhou's AMSGrad, with no bias correction and eps inside the root
citation: Zhou et al., "On the Convergence of Adaptive Gradient Methods for Nonconvex Optimization", 2024, Algorithm 1
version: 1
tasks:
  text:
    settings: {lr: 0.003, eps: 1.0e-12}
  image:
    settings: {lr: 0.001, beta2: 0.99}
  synthetic:
    settings: {lr: 0.01}
  ptb:
    settings: {lr: 0.001}
  ptb_small:
    settings: {lr: 0.01, beta1: 0.5, beta2: 0.99, eps: 1.0e-8}
