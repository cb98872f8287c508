"""One module for each HTTP client that can be intercepted. Each is loaded only after its client is."""
