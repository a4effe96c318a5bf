summary: The sign of the momentum, with decoupled weight decay
citation: 'Bernstein et al., "signSGD: Compressed Optimisation for Non-Convex Problems", 2018'
version: 1
decay: [decoupled]
