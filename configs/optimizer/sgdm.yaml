summary: SGD with heavy-ball momentum
citation: Zhou et al., "On the Convergence of Adaptive Gradient Methods for Nonconvex Optimization", 2024, Table 2
version: 1
search:
  lr: {log: [1.0e-4, 1.0]}
  momentum: {log_complement: [0.5, 0.99]}
tasks:
  text:
    settings: {lr: 3.0}
    search: {lr: {log: [0.1, 30.0]}}
  image:
    settings: {lr: 0.1}
    search: {lr: {log: [0.003, 1.0]}}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 2.0}
