summary: Momentum whitened by a fitted Kronecker-factored preconditioner
citation: 'Li, "Preconditioned Stochastic Gradient Descent", 2018; scheduled and clipped as in kron_torch, by Walters'
version: 1
decay: [decoupled]
