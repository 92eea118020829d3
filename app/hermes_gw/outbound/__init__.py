"""The one HTTP client, and the environment of child processes."""
