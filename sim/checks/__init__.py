"""The judges of a finished run."""
