summary: Zhou's RMSProp, with a running maximum and eps inside the root
citation: Zhou et al., "On the Convergence of Adaptive Gradient Methods for Nonconvex Optimization", 2024, Algorithm 2
version: 1
tasks:
  text:
    settings: {lr: 0.003, eps: 1.0e-12}
  image:
    settings: {lr: 0.001}
  synthetic:
    settings: {lr: 0.01}
  ptb:
    settings: {lr: 0.001}
  ptb_small:
    settings: {lr: 0.01, eps: 1.0e-8}
