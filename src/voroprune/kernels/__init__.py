"""Numeric routines that know nothing of files or methods: Numba for the CPU, Triton for the GPU."""
