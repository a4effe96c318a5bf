adabelief: {lr: 0.005, beta1: 0.5, eps: 1.0e-11}
adadelta: {lr: 10.0}
adafactor: {lr: 0.03}
adagrad_norm: {lr: 100.0, beta: 40.0}
adam: {lr: 0.005}
adamw: {lr: 0.005}
amsgrad: {lr: 0.01, beta1: 0.5, beta2: 0.99, eps: 1.0e-8}
# With the paper's beta2, lion's sign drives rare words down faster than their few occurrences lift them.
lion: {lr: 0.01, beta2: 0.9998}
muon: {lr: 0.005}
nadam: {lr: 0.005}
nadamw: {lr: 0.005}
nesterov: {lr: 2.0}
padam: {lr: 0.03}
prodigy: {d_coef: 0.2236, beta1: 0.5838, beta2: 0.98222, eps: 1.0e-10}
radam: {lr: 0.01}
rmsprop: {lr: 0.01, eps: 1.0e-8}
schedule_free_adamw: {lr: 0.02236, beta1: 0.5838, beta2: 0.98222, eps: 1.0e-10}
sgd: {lr: 10.0}
sgdm: {lr: 2.0}
soap: {lr: 0.005}
torch_adagrad: {lr: 0.1}
torch_amsgrad: {lr: 0.005}
torch_rmsprop: {lr: 0.005}
yogi: {lr: 0.05}
