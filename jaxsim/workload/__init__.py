"""The task graph: building it and checking it."""
