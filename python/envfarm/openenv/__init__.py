"""A gateway for OpenEnv's clients, run as `python -m envfarm.openenv`. See docs/trainers.md."""
