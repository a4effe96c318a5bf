summary: Adam scaled by the spread of the gradient around its average
citation: 'Zhuang et al., "AdaBelief Optimizer: Adapting Stepsizes by the Belief in Observed Gradients", 2020, Algorithm 2'
version: 1
