summary: Adam with decoupled weight decay, from torch
citation: Loshchilov and Hutter, "Decoupled Weight Decay Regularization", 2019, Algorithm 2
version: 1
decay: [decoupled]
