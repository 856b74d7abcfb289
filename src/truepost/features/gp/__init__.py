"""Gaussian-process kernels as features: their length scales, centres and columns, on arrays."""
