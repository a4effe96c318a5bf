summary: SGD with heavy-ball momentum
citation: Zhou et al., "On the Convergence of Adaptive Gradient Methods for Nonconvex Optimization", 2024, Table 2
version: 1
