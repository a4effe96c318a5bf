"""The step's parts as CUDA graphs. `bench.training.plan` decides which a run uses."""
