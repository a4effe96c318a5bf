summary: Half a cosine, down to zero
settings: {warmup: 0}
limits: {warmup: "[0, inf)"}
steps_or_fraction: [warmup]
