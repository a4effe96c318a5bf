summary: How fast the gradient changes from one iterate to the next, and the initial gap
class: bench.measures.smoothness:Smoothness
version: 1
needs_probes: true
