summary: Adam with Nesterov's momentum, from torch
citation: Dozat, "Incorporating Nesterov Momentum into Adam", 2016
version: 1
