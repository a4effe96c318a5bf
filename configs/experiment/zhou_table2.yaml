# Table 2 of Zhou et al., "On the Convergence of Adaptive Gradient Methods for Nonconvex Optimization":
# s, training loss and test perplexity of a 3-layer LSTM on Penn Treebank. For GPUs:
#
#   adabench sweep experiment=zhou_table2 launcher=slurm_gpu
#
# The paper gives no model size, budget, clipping or hyperparameters. All of those are ours: the recipe of
# task=ptb, a warm-up, and each optimizer's defaults, which have had no more than a trial of 300 steps at this
# size. To tune them first, write `tune` for `sweep`.
task: ptb
optimizer: [sgdm, adagrad, rmsprop, amsgrad]
schedule.warmup: 100  # with no bias correction, the first steps would saturate the LSTM
seeds: 5
