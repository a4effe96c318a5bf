summary: Sophia-H, a clipped step over Hutchinson's estimate of the Hessian's diagonal
citation: 'Liu et al., "Sophia: A Scalable Stochastic Second-order Optimizer for Language Model Pre-training", 2023'
version: 1
decay: [decoupled]
needs_graph: true
search:
  gamma: {log: [0.001, 100.0]}
