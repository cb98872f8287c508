"""The models of all input and output. Their docstrings are published in the JSON schemas."""
