"""The parts of the LangGraph adapter."""
