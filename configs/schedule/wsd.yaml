summary: Warm up, hold, then decay linearly to zero over the last `decay` share of the run
settings: {warmup: 0, decay: 0.7}
limits: {warmup: "[0, inf)", decay: "(0, 1]"}
steps_or_fraction: [warmup]
