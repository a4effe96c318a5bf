# From the tuning in docs/transformers.md.
adabelief: {lr: 0.01, beta1: 0.8268, beta2: 0.996838, eps: 1.0e-8}
adadelta: {lr: 6.687, rho: 0.992501, eps: 1.0e-7}
adafactor: {lr: 0.2236, beta2_decay: -0.875, min_scale: 0.005623}
adagrad: {lr: 0.03344, eps: 1.0e-5}
adagrad_delayed: {lr: 0.06687, beta: 0.01778}
adagrad_norm: {lr: 14.95, beta: 0.04217}
adahessian: {lr: 0.1, beta1: 0.8268, beta2: 0.996838, eps: 1.0e-8}
adam: {lr: 0.006687, beta1: 0.7315, beta2: 0.998666, eps: 1.0e-5}
adamw: {lr: 0.006687, beta1: 0.7315, beta2: 0.998666, eps: 1.0e-5}
ademamix: {lr: 0.006687, beta1: 0.7315, beta2: 0.998666, eps: 1.0e-5, beta3: 0.998222}
adopt: {lr: 0.01, beta1: 0.5, beta2: 0.996838, eps: 1.0e-8}
amsgrad: {lr: 0.001, beta1: 0.5, beta2: 0.996838, eps: 1.0e-8}
lion: {lr: 0.006687, beta1: 0.7315, beta2: 0.998666}
mars: {lr: 0.006687, beta1: 0.7315, beta2: 0.998666, eps: 1.0e-5}
muon: {lr: 0.01, momentum: 0.8268, beta2: 0.996838, eps: 1.0e-8}
nadam: {lr: 0.006687, beta1: 0.7315, beta2: 0.998666, eps: 1.0e-5}
nadamw: {lr: 0.006687, beta1: 0.7315, beta2: 0.998666, eps: 1.0e-5}
nesterov: {lr: 1.0, momentum: 0.8268}
normuon: {lr: 0.02236, momentum: 0.5838, beta2: 0.98222, eps: 1.0e-10}
padam: {lr: 0.1, beta1: 0.8268, beta2: 0.996838, eps: 1.0e-8, partial: 0.2812}
prodigy: {d_coef: 0.06687, beta1: 0.7315, beta2: 0.998666, eps: 1.0e-5}
psgd_kron: {lr: 0.006687, momentum: 0.7315}
radam: {lr: 0.01, beta1: 0.8268, beta2: 0.996838, eps: 1.0e-8}
rmsprop: {lr: 0.001, beta: 0.996838, eps: 1.0e-8}
sam: {lr: 0.006687, beta1: 0.7315, beta2: 0.998666, eps: 1.0e-5, rho: 0.02812}
schedule_free_adamw: {lr: 0.01, beta1: 0.8268, beta2: 0.996838, eps: 1.0e-8}
sgd: {lr: 2.236}
sgdm: {lr: 1.0, momentum: 0.8268}
shampoo: {lr: 0.004472, beta1: 0.92792, beta2: 0.9994377, eps: 1.0e-6}
signum: {lr: 0.002236, momentum: 0.5838}
soap: {lr: 0.006687, beta1: 0.7315, beta2: 0.998666, eps: 1.0e-5}
sophia: {lr: 0.002236, beta1: 0.5838, beta2: 0.98222, eps: 1.0e-10, gamma: 5.623}
torch_adagrad: {lr: 0.02236, eps: 1.0e-10}
torch_amsgrad: {lr: 0.006687, beta1: 0.7315, beta2: 0.998666, eps: 1.0e-5}
torch_rmsprop: {lr: 0.0004472, beta: 0.9994377, eps: 1.0e-6}
yogi: {lr: 0.01, beta1: 0.8268, beta2: 0.996838, eps: 1.0e-8}
