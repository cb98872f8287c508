"""Comparing what a session saw with the files as they are now."""
