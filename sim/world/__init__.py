"""The simulated world and its agents."""
