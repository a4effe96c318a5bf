summary: SGD with Nesterov's momentum, from torch
citation: Sutskever et al., "On the Importance of Initialization and Momentum in Deep Learning", 2013
version: 1
