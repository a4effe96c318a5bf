summary: torch's RMSprop, with no maximum and eps outside the root
citation: Tieleman and Hinton, "Neural Networks for Machine Learning", 2012, lecture 6.5
version: 1
tasks:
  text:
    settings: {lr: 0.003}
  image:
    settings: {lr: 0.001}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 0.005}
