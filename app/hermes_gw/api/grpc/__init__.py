"""gRPC. Only `settings` is imported unless it is configured."""
