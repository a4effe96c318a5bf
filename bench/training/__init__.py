"""The training step (`module`), and what happens between steps (`step_loop`)."""
