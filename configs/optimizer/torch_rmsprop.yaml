summary: torch's RMSprop, with no maximum and eps outside the root
citation: Tieleman and Hinton, "Neural Networks for Machine Learning", 2012, lecture 6.5
version: 1
