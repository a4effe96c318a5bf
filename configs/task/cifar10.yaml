summary: ResNet-18 with a 3×3 stem on CIFAR-10, with random crops and flips; for GPUs
class: bench.tasks.images:ResNetClassifier
version: 1
family: image
dataset: cifar10
objective: val_accuracy
batch_norm: true
bf16_is_faster_on: [cpu, cuda]
weight_decay: 5.0e-4
decoupled_weight_decay: 0.02
recipe:
  epochs: 200
  batch_size: 128
  schedule: cosine
settings: {width: 64}
limits: {width: "[1, 4096]"}
