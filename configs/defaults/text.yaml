adabelief: {lr: 0.01, eps: 1.0e-12}
adadelta: {lr: 10.0}
adafactor: {lr: 0.01}
adagrad: {lr: 0.1}
adagrad_delayed: {lr: 0.1, beta: 1.0e-4, search: {beta: {log: [1.0e-6, 0.01]}}}
adagrad_norm: {lr: 40.0, beta: 4.0, search: {beta: {log: [0.1, 1000.0]}}}
adahessian: {lr: 0.01, block: 32}
adam: {lr: 0.01}
adamw: {lr: 0.003}
ademamix: {lr: 0.003}
adopt: {lr: 0.003}
amsgrad: {lr: 0.003, eps: 1.0e-12}
lion: {lr: 3.0e-4}
muon: {lr: 0.003}
nadam: {lr: 0.003}
nadamw: {lr: 0.003}
nesterov: {lr: 3.0}
normuon: {lr: 0.003}
padam: {lr: 0.01, partial: 0.4}
prodigy: {lr: 1.0}
psgd_kron: {lr: 0.001}
radam: {lr: 0.003}
rmsprop: {lr: 0.003, eps: 1.0e-12}
sam: {lr: 0.003}
schedule_free_adamw: {lr: 0.01, warmup_steps: 100}
sgd: {lr: 30.0}
sgdm: {lr: 3.0}
signum: {lr: 3.0e-4}
soap: {lr: 0.003}
torch_adagrad: {lr: 0.1}
torch_amsgrad: {lr: 0.003}
torch_rmsprop: {lr: 0.003}
yogi: {lr: 0.01}
