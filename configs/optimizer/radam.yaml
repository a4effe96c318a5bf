summary: Adam with a rectified variance, from torch
citation: Liu et al., "On the Variance of the Adaptive Learning Rate and Beyond", 2020, Algorithm 2
version: 1
