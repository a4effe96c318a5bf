summary: Adam, from torch
citation: 'Kingma and Ba, "Adam: A Method for Stochastic Optimization", 2015, Algorithm 1'
version: 1
