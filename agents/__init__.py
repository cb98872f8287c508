"""What runs in production: the coordinator, and all that it knows. It never asks which clock it is on."""
