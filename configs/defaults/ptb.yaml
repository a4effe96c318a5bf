adagrad: {lr: 0.03, eps: 1.0e-12}
amsgrad: {lr: 0.001}
rmsprop: {lr: 0.001}
