summary: Zhou's RMSProp, with a running maximum and eps inside the root
citation: Zhou et al., "On the Convergence of Adaptive Gradient Methods for Nonconvex Optimization", 2024, Algorithm 2
version: 1
