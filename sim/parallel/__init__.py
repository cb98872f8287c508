"""Running batches in other processes."""
