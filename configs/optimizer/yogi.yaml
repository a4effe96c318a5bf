summary: Adam with additive updates of the second moment
citation: Zaheer et al., "Adaptive Methods for Nonconvex Optimization", 2018
version: 1
