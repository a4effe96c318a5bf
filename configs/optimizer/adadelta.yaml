summary: AdaDelta, from torch
citation: 'Zeiler, "ADADELTA: An Adaptive Learning Rate Method", 2012, Algorithm 1'
version: 1
