summary: AdamW on a variance-reduced gradient, in the approximate form
citation: 'Yuan et al., "MARS: Unleashing the Power of Variance Reduction for Training Large Models", 2024'
version: 1
decay: [decoupled]
