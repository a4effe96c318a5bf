summary: Factored second moments and relative steps, from torch
citation: 'Shazeer and Stern, "Adafactor: Adaptive Learning Rates with Sublinear Memory Cost", 2018'
version: 1
decay: [decoupled]
search:
  beta2_decay: {linear: [-1.0, -0.5]}
  min_scale: {log: [0.001, 1.0]}
