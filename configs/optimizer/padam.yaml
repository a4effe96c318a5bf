summary: AMSGrad with a smaller power for its square root
citation: Chen et al., "Closing the Generalization Gap of Adaptive Gradient Methods in Training Deep Neural Networks", 2020
version: 1
search:
  partial: {linear: [0.0625, 0.5]}
