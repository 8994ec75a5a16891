"""From a result to what explains it."""
