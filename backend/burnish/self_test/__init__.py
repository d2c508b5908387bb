"""Compares the GPU with the CPU, once for each version of Burnish and of the driver."""
