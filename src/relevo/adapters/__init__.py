"""Agents that were built on a framework, as the bodies of tasks.

`claude`, `langgraph` and `pydantic_ai` each have one function, `adapt`, and each needs the extra of that name. They use
Relevo's public names, and `agents/runtime/bridge.py` to make calls.
"""
