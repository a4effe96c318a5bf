summary: Zhou's AMSGrad, with no bias correction and eps inside the root
citation: Zhou et al., "On the Convergence of Adaptive Gradient Methods for Nonconvex Optimization", 2024, Algorithm 1
version: 1
