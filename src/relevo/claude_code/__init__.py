"""Reads Claude Code's transcripts into the journal, so that the engine can judge a real session. It never writes."""
