summary: The sign of an interpolated momentum, with decoupled weight decay
citation: Chen et al., "Symbolic Discovery of Optimization Algorithms", 2023
version: 1
decay: [decoupled]
tasks:
  text:
    settings: {lr: 3.0e-4}
  image:
    settings: {lr: 1.0e-4}
  synthetic:
    settings: {lr: 0.003}
  ptb_small:
    # With the paper's beta2, the sign drives rare words down faster than their few occurrences lift them,
    # and step sizes from 1e-4 to 1e-3 all lost to the unigram model.
    settings: {lr: 0.01, beta2: 0.9998}
