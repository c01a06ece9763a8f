"""Training, as more layers of ordinary networks: gradients, losses and the update."""
