summary: torch's AMSGrad, with bias correction and eps outside the root
citation: Reddi, Kale and Kumar, "On the Convergence of Adam and Beyond", 2018
version: 1
