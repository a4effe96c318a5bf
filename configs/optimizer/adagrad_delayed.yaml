summary: Li and Orabona's step size for each coordinate, from past gradients
citation: Li and Orabona, "On the Convergence of Stochastic Gradient Descent with Adaptive Stepsizes", 2019, equation 3
version: 1
search:
  beta: {log: [1.0e-4, 100.0]}
