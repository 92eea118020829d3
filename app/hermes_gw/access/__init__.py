"""Users, keys and roles."""
