summary: AdamW with Hutchinson's estimate of the Hessian's diagonal in its second moment
citation: 'Yao et al., "ADAHESSIAN: An Adaptive Second Order Optimizer for Machine Learning", 2021'
version: 1
decay: [decoupled]
needs_graph: true
