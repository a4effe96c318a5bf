summary: A 6-layer vision transformer on CIFAR-10, with random crops and flips; for GPUs
class: bench.tasks.images:TransformerClassifier
version: 1
family: image
dataset: cifar10
objective: val_accuracy
bf16_is_faster_on: [cuda]
weight_decay: 5.0e-4
decoupled_weight_decay: 0.05
recipe:
  epochs: 100
  batch_size: 128
  schedule: {name: cosine, warmup: 0.05}
settings: {width: 192, depth: 6, head_width: 32, patch: 4}
limits: {width: "[4, 65536]", depth: "[1, 256]", head_width: "[4, 1024]", patch: "[1, 32]"}
