"""One module for each HTTP client that can be intercepted. None imports its client."""
