"""Notices state of the trainer that its envs would use, and that a clean worker does not have."""
