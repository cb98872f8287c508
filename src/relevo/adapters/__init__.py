"""Agents that were built on a framework, as the bodies of tasks.

`claude`, `langgraph`, `openai_agents` and `pydantic_ai` each have a function `adapt`, and need the extra of that name.
They use Relevo's public names, and `agents/runtime/bridge.py` to make calls.
"""
