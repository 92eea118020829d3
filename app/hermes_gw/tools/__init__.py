"""Tools: the registry with its versions, the built-in and custom tools, and the MCP client."""
