# Not tuned. Muon's step size is the track's 0.025 on a square matrix of 768 rows, in the scale of AdamW.
adahessian: {lr: 0.01, block: 32}
adamw: {lr: 0.0015, beta2: 0.95}
muon: {lr: 0.0045}
