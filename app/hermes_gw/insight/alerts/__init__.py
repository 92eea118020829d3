"""Rules over the gateway's own figures, and who is told."""
