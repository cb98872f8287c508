"""The parts of the pydantic-ai adapter."""
