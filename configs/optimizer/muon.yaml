summary: Orthogonalized momentum on hidden matrices and AdamW on the rest, from torch
citation: 'Jordan et al., "Muon: An Optimizer for Hidden Layers in Neural Networks", 2024; scaled as in Liu et al., "Muon is Scalable for LLM Training", 2025'
version: 2
optional: [original_scale]
decay: [decoupled]
