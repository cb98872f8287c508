"""The call pipeline."""
