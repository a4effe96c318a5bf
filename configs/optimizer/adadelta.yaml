summary: AdaDelta, from torch
citation: 'Zeiler, "ADADELTA: An Adaptive Learning Rate Method", 2012, Algorithm 1'
version: 1
search:
  lr: {log: [0.03, 30.0]}
  rho: {log_complement: [0.8, 0.999]}
  eps: {log: [1.0e-8, 1.0e-4]}
tasks:
  text:
    settings: {lr: 10.0}
    search: {lr: {log: [0.3, 300.0]}}
  image:
    settings: {lr: 1.0}
    search: {lr: {log: [0.03, 30.0]}}
  synthetic:
    settings: {lr: 1.0}
  ptb_small:
    settings: {lr: 10.0}
