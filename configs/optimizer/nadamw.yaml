summary: NAdam with decoupled weight decay, from torch
citation: Dozat, "Incorporating Nesterov Momentum into Adam", 2016; Loshchilov and Hutter, "Decoupled Weight Decay Regularization", 2019
version: 1
decay: [decoupled]
