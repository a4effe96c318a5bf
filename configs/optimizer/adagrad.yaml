summary: Zhou's AdaGrad, with eps inside the root
citation: Zhou et al., "On the Convergence of Adaptive Gradient Methods for Nonconvex Optimization", 2024, Algorithm 3
version: 1
