"""Models of all that crosses a boundary. Nothing here knows how a run works."""
