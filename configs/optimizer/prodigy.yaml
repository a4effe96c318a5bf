summary: Adam that estimates its own step size, from the authors' package
citation: 'Mishchenko and Defazio, "Prodigy: An Expeditiously Adaptive Parameter-Free Learner", 2024'
version: 1
requires: prodigyopt
decay: [decoupled]
tasks:
  text:
    settings: {lr: 1.0}
  image:
    settings: {lr: 1.0}
  synthetic:
    settings: {lr: 1.0}
  ptb_small:
    settings: {d_coef: 0.1}
