"""Reading a transcript."""
