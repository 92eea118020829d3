"""Several boxes as one gateway: membership, the ring, and the log that keeps their journals the same."""
