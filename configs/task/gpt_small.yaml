summary: A 3-layer GPT on the bytes of Penn Treebank; under a minute on a laptop
class: bench.tasks.next_token:NextToken
version: 1
family: transformer
dataset: ptb_bytes
recipe:
  steps: 600
  batch_size: 16
  evaluations: 4
  schedule: {name: wsd, warmup: 0.03}
settings:
  width: 96
  depth: 3
  head_width: 32
  context: 64
  vocabulary: 256
  embedding_std: 0.05  # a norm follows, so a small table learns at the step size of the other weights
  validation_tokens: 65536
  in_order: false
limits:
  width: "[4, 65536]"
  depth: "[1, 256]"
  head_width: "[4, 1024]"
  context: "[1, 1048576]"
  vocabulary: "[2, 65536]"
  embedding_std: "(0, inf)"
  validation_tokens: "[1, inf)"
