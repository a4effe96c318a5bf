summary: AdamW with a second, slow momentum
citation: 'Pagliardini, Ablin and Grangier, "The AdEMAMix Optimizer: Better, Faster, Older", 2024'
version: 1
decay: [decoupled]
search:
  beta3: {log_complement: [0.99, 0.9999]}
