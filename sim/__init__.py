"""The simulator: a virtual clock, a world with a hidden truth, and checks on what the coordinator did."""
