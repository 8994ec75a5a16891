"""What a user describes: model, GPU, cluster, layout and profile, and their presets."""
