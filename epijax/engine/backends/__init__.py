"""The ways to run a batch: JAX on any device, and accelerators over the Numba kernels."""
