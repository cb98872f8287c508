"""The store: a run's journal in one SQLite file, so that sessions outlive their process."""
