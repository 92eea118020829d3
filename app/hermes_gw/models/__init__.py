"""Models: a module per wire format, and the router that picks a model and retries."""
