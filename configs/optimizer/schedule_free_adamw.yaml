summary: AdamW with averaging in place of a schedule, from the authors' package
citation: Defazio et al., "The Road Less Scheduled", 2024
version: 1
requires: schedulefree
decay: [decoupled]
tasks:
  text:
    settings: {lr: 0.01, warmup_steps: 100}
  image:
    settings: {lr: 0.005, warmup_steps: 100}
  synthetic:
    settings: {lr: 0.05}
  ptb_small:
    settings: {lr: 0.02}
