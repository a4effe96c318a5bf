summary: Factored second moments and relative steps, from torch
citation: 'Shazeer and Stern, "Adafactor: Adaptive Learning Rates with Sublinear Memory Cost", 2018'
version: 1
search:
  lr: {log: [0.001, 1.0]}
  beta2_decay: {linear: [-1.0, -0.5]}
  min_scale: {log: [0.001, 1.0]}
tasks:
  text:
    settings: {lr: 0.01, weight_decay: 0.002}
    search: {lr: {log: [0.001, 0.9]}}
  image:
    settings: {lr: 0.01, weight_decay: 0.002}
    search: {lr: {log: [3.0e-4, 0.3]}, weight_decay: {log: [1.0e-4, 0.04]}}
  synthetic:
    settings: {lr: 0.01}
  ptb_small:
    settings: {lr: 0.03, weight_decay: 0.0}
