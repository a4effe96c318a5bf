summary: The sum of x⁴/4, which is (L₀, L₁)-smooth but not L-smooth
class: bench.lab.problems.quartic:Quartic
version: 1
family: synthetic
recipe:
  steps: 1000
  iterate: last
settings:
  dim: 100
  noise: 0.5  # each coordinate's standard deviation
  distribution: bounded
  distance: 20.0  # from the start to the optimum
limits:
  dim: "[1, 10000000]"
  noise: "[0, 1000000]"
  distribution: [bounded, gaussian, heavy_tailed]
  distance: "[0, 1000000]"
