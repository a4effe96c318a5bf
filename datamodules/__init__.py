"""Lightning data modules whose batches are pure functions of a seed and a step.

Import them from its modules `text`, `windows`, `images` and `datasets`. This package and
`datamodules.sources` load without torch, so that a sweep can be planned on a login node.
"""
