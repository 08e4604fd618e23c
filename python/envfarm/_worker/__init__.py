"""The worker's side: builds envs, answers calls, and saves and restores their state."""
