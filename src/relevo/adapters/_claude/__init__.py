"""The parts of the Claude Agent SDK adapter."""
