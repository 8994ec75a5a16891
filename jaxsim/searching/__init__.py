"""Many layouts at once."""
