summary: AdamW in the eigenbases of Shampoo's preconditioner
citation: 'Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam", 2024'
version: 1
decay: [decoupled]
tasks:
  text:
    settings: {lr: 0.003}
  image:
    settings: {lr: 0.003}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 0.005}
