# The papers' six rules and AdamW on ptb_small, each at the best of 16 trials of 0.2.0's `tune`: the leaderboard of
# docs/results.md without the search.
#
#   adabench sweep experiment=ptb_small_tuned
task: ptb_small
optimizer: [adagrad_norm, adagrad_delayed, adagrad, rmsprop, amsgrad, sgdm, adamw]
adagrad_norm: {lr: 281.2, beta: 316.2}
adagrad_delayed: {lr: 0.4217, beta: 0.0005623}
adagrad: {lr: 0.2371, eps: 3.162e-6}
rmsprop: {lr: 0.007875, beta: 0.99513}
amsgrad: {lr: 0.005477, beta1: 0.475, beta2: 0.996838}
sgdm: {lr: 7.208, momentum: 0.812}
adamw: {lr: 0.004472, beta1: 0.475, beta2: 0.996838}
seeds: 29
