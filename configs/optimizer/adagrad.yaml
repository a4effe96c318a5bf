summary: Zhou's AdaGrad, with eps inside the root
citation: Zhou et al., "On the Convergence of Adaptive Gradient Methods for Nonconvex Optimization", 2024, Algorithm 3
version: 1
tasks:
  text:
    settings: {lr: 0.1}
  image:
    settings: {lr: 0.01}
  synthetic:
    settings: {lr: 0.1}
  ptb:
    settings: {lr: 0.03, eps: 1.0e-12}
