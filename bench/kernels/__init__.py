"""Faster ways to compute a layer. Each equals torch's own to rounding, and `fast=false` turns it off."""
