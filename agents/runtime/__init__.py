"""Tasks, attempts and rounds."""
