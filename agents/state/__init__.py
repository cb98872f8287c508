"""A run's state: a fold over its records."""
