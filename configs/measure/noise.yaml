summary: The gradient noise's largest variance and its tail, and whether training gradients are unbiased
class: bench.measures.noise:GradientNoise
version: 1
needs_probes: true
