summary: AdaDelta, from torch
citation: 'Zeiler, "ADADELTA: An Adaptive Learning Rate Method", 2012, Algorithm 1'
version: 1
tasks:
  text:
    settings: {lr: 10.0}
  image:
    settings: {lr: 1.0}
  synthetic:
    settings: {lr: 1.0}
  ptb_small:
    settings: {lr: 10.0}
