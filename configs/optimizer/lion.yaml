summary: The sign of an interpolated momentum, with decoupled weight decay
citation: Chen et al., "Symbolic Discovery of Optimization Algorithms", 2023
version: 1
search:
  lr: {log: [1.0e-5, 0.1]}
  beta1: {log_complement: [0.5, 0.99]}
  beta2: {log_complement: [0.9, 0.999]}
tasks:
  text:
    settings: {lr: 3.0e-4, weight_decay: 0.2}
    search: {lr: {log: [3.0e-5, 0.03]}}
  image:
    settings: {lr: 1.0e-4, weight_decay: 0.2}
    search: {lr: {log: [3.0e-6, 0.003]}, weight_decay: {log: [0.01, 4.0]}}
  synthetic:
    settings: {lr: 0.003}
  ptb_small:
    # With the paper's beta2, the sign drives rare words down faster than their few occurrences lift them,
    # and step sizes from 1e-4 to 1e-3 all lost to the unigram model.
    settings: {lr: 0.01, beta2: 0.9998, weight_decay: 0.5}
    search: {lr: {log: [3.0e-4, 0.1]}, beta2: {log_complement: [0.99, 0.99999]}, weight_decay: {log: [0.03, 3.0]}}
