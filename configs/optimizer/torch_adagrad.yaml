summary: torch's AdaGrad, with eps outside the root
citation: Duchi, Hazan and Singer, "Adaptive Subgradient Methods for Online Learning and Stochastic Optimization", 2011
version: 1
