summary: The sign of an interpolated momentum, with decoupled weight decay
citation: Chen et al., "Symbolic Discovery of Optimization Algorithms", 2023
version: 1
decay: [decoupled]
