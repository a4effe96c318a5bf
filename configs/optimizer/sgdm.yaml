summary: SGD with heavy-ball momentum
citation: Zhou et al., "On the Convergence of Adaptive Gradient Methods for Nonconvex Optimization", 2024, Table 2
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
