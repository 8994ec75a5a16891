"""The simulator proper: arrays in, arrays out. It knows nothing of files, GPUs or models."""
