"""The graph and the costs of one training step."""
