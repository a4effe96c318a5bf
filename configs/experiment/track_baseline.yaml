# The baseline of modded-nanogpt's optimization track, which reaches a validation loss of 3.28 there: Muon at 0.025 on
# the hidden matrices, and AdamW at 0.7 on the embedding, 0.004 on the head and 0.015 on vectors. For GPUs:
#
#   adabench sweep experiment=track_baseline data=fineweb10B
#
# torch's Muon takes five quintic Newton–Schulz steps, where the track's takes twelve with other coefficients.
task: gpt
task.embedding_std: 1
optimizer: muon
muon: {lr: 0.025, original_scale: true, weight_decay: 0.05, beta1: 0.8, eps: 1.0e-10}
lr_scale: {embedding: 28, head: 0.16, vector: 0.6}
decay_scale: {embedding: 0.02, head: 0.02, vector: 0.02}
iterate: last
seeds: 3
