summary: Multiplied by gamma at each milestone, given as a fraction of the run
settings: {warmup: 0, milestones: [0.5, 0.75], gamma: 0.1}
limits: {warmup: "[0, inf)", milestones: "(0, 1)", gamma: "(0, 1]"}
steps_or_fraction: [warmup]
