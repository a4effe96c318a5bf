summary: The Hessian's largest eigenvalue
class: bench.measures.sharpness:Sharpness
version: 1
needs_probes: true
