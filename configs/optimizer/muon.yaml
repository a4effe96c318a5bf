summary: Orthogonalized momentum on hidden matrices and AdamW on the rest, from torch
citation: 'Jordan et al., "Muon: An Optimizer for Hidden Layers in Neural Networks", 2024; scaled as in Liu et al., "Muon is Scalable for LLM Training", 2025'
version: 1
search:
  lr: {log: [1.0e-4, 1.0]}
  momentum: {log_complement: [0.8, 0.99]}
  beta2: {log_complement: [0.9, 0.999]}
tasks:
  text:
    settings: {lr: 0.003, weight_decay: 0.02}
    search: {lr: {log: [2.0e-4, 0.1]}}
  image:
    settings: {lr: 0.003, weight_decay: 0.02}
    search: {lr: {log: [1.0e-4, 0.09]}, weight_decay: {log: [0.001, 0.4]}}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 0.005, weight_decay: 0.0}
