summary: The 12-layer GPT of modded-nanogpt's optimization track, on the token files in data=; for GPUs
class: bench.tasks.next_token:NextToken
version: 1
family: transformer
dataset: tokens
bf16_is_faster_on: [cuda]
recipe:
  steps: 3250
  batch_size: 512
  accumulate: 32
  evaluations: 10
  schedule: wsd
settings:
  width: 768
  depth: 12
  head_width: 128
  context: 1024
  vocabulary: 50304
  embedding_std: 0.01
  validation_tokens: 10485760
  in_order: true
limits:
  width: "[4, 65536]"
  depth: "[1, 256]"
  head_width: "[4, 1024]"
  context: "[1, 1048576]"
  vocabulary: "[2, 65536]"
  embedding_std: "(0, inf)"
  validation_tokens: "[1, inf)"
