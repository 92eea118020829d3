"""The tools that every gateway has."""
