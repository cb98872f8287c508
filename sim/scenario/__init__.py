"""Reading and checking what to simulate."""
