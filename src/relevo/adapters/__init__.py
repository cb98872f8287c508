"""Agents that were built on a framework, as the bodies of tasks.

`claude`, `langgraph` and `pydantic_ai` each have one function, `adapt`, and each needs the extra of that name. They use
only Relevo's public names, so an adapter for another framework can do all that they do.
"""
