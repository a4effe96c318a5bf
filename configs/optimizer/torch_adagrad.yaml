summary: torch's AdaGrad, with eps outside the root
citation: Duchi, Hazan and Singer, "Adaptive Subgradient Methods for Online Learning and Stochastic Optimization", 2011
version: 1
search:
  lr: {log: [0.001, 10.0]}
  eps: {log: [1.0e-10, 0.01]}
tasks:
  text:
    settings: {lr: 0.1}
    search: {lr: {log: [0.003, 3.0]}}
  image:
    settings: {lr: 0.01}
    search: {lr: {log: [3.0e-4, 0.3]}}
  synthetic:
    settings: {lr: 0.1}
  ptb_small:
    settings: {lr: 0.1}
