"""Faults in a graph, found without running it."""
