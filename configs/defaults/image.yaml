adabelief: {lr: 0.001, eps: 1.0e-8}
adadelta: {lr: 1.0}
adafactor: {lr: 0.01}
adagrad: {lr: 0.01}
adagrad_delayed: {lr: 0.03, beta: 0.1, search: {beta: {log: [1.0e-4, 10.0]}}}
adagrad_norm: {lr: 3.0, beta: 1000.0, search: {beta: {log: [10.0, 100000.0]}}}
adam: {lr: 0.001}
adamw: {lr: 0.001}
amsgrad: {lr: 0.001, beta2: 0.99}
lion: {lr: 1.0e-4}
muon: {lr: 0.003}
nadam: {lr: 0.001}
nadamw: {lr: 0.001}
nesterov: {lr: 0.1}
normuon: {lr: 0.003}
padam: {lr: 0.1}
prodigy: {lr: 1.0}
radam: {lr: 0.001}
rmsprop: {lr: 0.001}
schedule_free_adamw: {lr: 0.005, warmup_steps: 100}
sgd: {lr: 0.3}
sgdm: {lr: 0.1}
shampoo: {lr: 0.001}
soap: {lr: 0.003}
sophia: {lr: 1.0e-4}
torch_adagrad: {lr: 0.01}
torch_amsgrad: {lr: 0.001}
torch_rmsprop: {lr: 0.001}
yogi: {lr: 0.01}
