"""MCP in both directions. Only `connection`, `stdio`, `http` and `serving` import the SDK; see `sdk`."""
