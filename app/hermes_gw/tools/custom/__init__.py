"""Tools that an operator defines: a Python script, a shell command or a call to an HTTP API."""
