summary: torch's AdaGrad, with eps outside the root
citation: Duchi, Hazan and Singer, "Adaptive Subgradient Methods for Online Learning and Stochastic Optimization", 2011
version: 1
tasks:
  text:
    settings: {lr: 0.1}
  image:
    settings: {lr: 0.01}
  synthetic:
    settings: {lr: 0.1}
  ptb_small:
    settings: {lr: 0.1}
