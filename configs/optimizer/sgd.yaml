summary: Plain stochastic gradient descent
citation: Robbins and Monro, "A Stochastic Approximation Method", 1951
version: 1
search:
  lr: {log: [1.0e-4, 1.0]}
tasks:
  text:
    settings: {lr: 30.0}
    search: {lr: {log: [1.0, 100.0]}}
  image:
    settings: {lr: 0.3}
    search: {lr: {log: [0.01, 3.0]}}
  synthetic:
    settings: {lr: 0.05}
  ptb_small:
    settings: {lr: 10.0}
