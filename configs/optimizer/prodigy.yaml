summary: Adam that estimates its own step size, from the authors' package
citation: 'Mishchenko and Defazio, "Prodigy: An Expeditiously Adaptive Parameter-Free Learner", 2024'
version: 1
requires: prodigyopt
decay: [decoupled]
