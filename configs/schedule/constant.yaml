summary: The optimizer's own step size throughout, as the theorems assume
settings: {warmup: 0}
limits: {warmup: "[0, inf)"}
steps_or_fraction: [warmup]
