"""What agent authors touch. Nothing here imports Django."""
