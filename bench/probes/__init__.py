"""Gradients of independent minibatches at a fixed point: when to draw them, and how."""
