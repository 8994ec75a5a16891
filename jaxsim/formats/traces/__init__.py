"""Traces of real runs: collective tables, Chakra execution traces, PyTorch profiler traces."""
