summary: Plain stochastic gradient descent
citation: Robbins and Monro, "A Stochastic Approximation Method", 1951
version: 1
tasks:
  text:
    settings: {lr: 30.0}
  image:
    settings: {lr: 0.3}
  synthetic:
    settings: {lr: 0.05}
  ptb_small:
    settings: {lr: 10.0}
