"""The parts of the adapter for the OpenAI Agents SDK.

The SDK has no middleware: its hooks can watch a request or a tool, but cannot stand in for one. So each run is given
copies of the user's agents, whose models and tools make calls. That takes a few of the SDK's private names, which is
why the extra pins its minor version.
"""
