summary: torch's AMSGrad, with bias correction and eps outside the root
citation: Reddi, Kale and Kumar, "On the Convergence of Adam and Beyond", 2018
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
