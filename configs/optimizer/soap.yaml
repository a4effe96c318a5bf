summary: AdamW in the eigenbases of Shampoo's preconditioner
citation: 'Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam", 2024'
version: 2
decay: [decoupled]
