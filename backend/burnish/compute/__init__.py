"""Kernels, devices, parallelism, segment operations, memory and caches."""
