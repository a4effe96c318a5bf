summary: Li and Orabona's step size for each coordinate, from past gradients
citation: Li and Orabona, "On the Convergence of Stochastic Gradient Descent with Adaptive Stepsizes", 2019, equation 3
version: 1
search:
  beta: {log: [1.0e-4, 100.0]}
tasks:
  text:
    settings: {lr: 0.1, beta: 1.0e-4}
    search: {beta: {log: [1.0e-6, 0.01]}}
  image:
    settings: {lr: 0.03, beta: 0.1}
    search: {beta: {log: [1.0e-4, 10.0]}}
  synthetic:
    settings: {lr: 0.1}
