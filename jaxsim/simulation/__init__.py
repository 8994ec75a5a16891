"""From a workload and a network to the engine's arrays, and from those back to a result."""
