summary: Adam that normalizes by the previous second moment before it averages, with clipping
citation: 'Taniguchi et al., "ADOPT: Modified Adam Can Converge with Any β₂ with the Optimal Rate", 2024'
version: 1
decay: [decoupled]
