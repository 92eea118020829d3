"""Hermes Gateway: a self-hosted gateway for AI agents."""
