summary: Kronecker-factored preconditioning with Adam's step length, as in Distributed Shampoo
citation: 'Gupta, Koren and Singer, "Shampoo: Preconditioned Stochastic Tensor Optimization", 2018; grafted as in Shi et al., "A Distributed Data-Parallel PyTorch Implementation of the Distributed Shampoo Optimizer for Training Neural Networks At-Scale", 2023'
version: 1
decay: [decoupled]
