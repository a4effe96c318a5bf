summary: Li and Orabona's global step size, from the norms of past gradients
citation: Li and Orabona, "On the Convergence of Stochastic Gradient Descent with Adaptive Stepsizes", 2019, equation 2
version: 1
search:
  beta: {log: [0.01, 1000.0]}
tasks:
  text:
    settings: {lr: 40.0, beta: 4.0}
    search: {beta: {log: [0.1, 1000.0]}}
  image:
    settings: {lr: 3.0, beta: 1000.0}
    search: {beta: {log: [10.0, 100000.0]}}
  synthetic:
    settings: {lr: 1.0}
  ptb_small:
    settings: {lr: 100.0, beta: 40.0}
