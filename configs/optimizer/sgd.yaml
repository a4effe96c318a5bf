summary: Plain stochastic gradient descent
citation: Robbins and Monro, "A Stochastic Approximation Method", 1951
version: 1
