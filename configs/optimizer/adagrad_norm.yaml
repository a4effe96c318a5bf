summary: Li and Orabona's global step size, from the norms of past gradients
citation: Li and Orabona, "On the Convergence of Stochastic Gradient Descent with Adaptive Stepsizes", 2019, equation 2
version: 1
search:
  beta: {log: [0.01, 1000.0]}
