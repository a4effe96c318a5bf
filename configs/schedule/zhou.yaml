summary: Constant at lr / (√d · T^(1/4 + s/2)), from Remark 4.4 of Zhou et al.
settings: {warmup: 0, s: 0.5}
limits: {warmup: "[0, inf)", s: "[0, 0.5]"}
steps_or_fraction: [warmup]
