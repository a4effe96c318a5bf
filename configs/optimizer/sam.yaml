summary: AdamW on the gradient at a point uphill, at two gradients a step
citation: 'Foret et al., "Sharpness-Aware Minimization for Efficiently Improving Generalization", 2021'
version: 1
decay: [decoupled]
search:
  rho: {log: [0.005, 0.5]}
