"""What can be said about a minimum: covariances, what binds, and whether it exists at all."""
