summary: AMSGrad with a smaller power for its square root
citation: Chen et al., "Closing the Generalization Gap of Adaptive Gradient Methods in Training Deep Neural Networks", 2020
version: 1
search:
  lr: {log: [1.0e-4, 1.0]}
  beta1: {linear: [0.0, 0.95]}
  beta2: {log_complement: [0.9, 0.9999]}
  partial: {linear: [0.0625, 0.5]}
tasks:
  text:
    settings: {lr: 0.01, partial: 0.4}
    search: {lr: {log: [0.001, 0.9]}}
  image:
    settings: {lr: 0.1}
    search: {lr: {log: [0.003, 3.0]}}
  synthetic:
    settings: {lr: 0.1}
  ptb_small:
    settings: {lr: 0.03}
