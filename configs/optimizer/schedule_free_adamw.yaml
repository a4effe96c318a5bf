summary: AdamW with averaging in place of a schedule, from the authors' package
citation: Defazio et al., "The Road Less Scheduled", 2024
version: 1
requires: schedulefree
decay: [decoupled]
