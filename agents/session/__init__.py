"""The verbs of a session."""
