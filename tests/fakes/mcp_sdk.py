"""A server on the official SDK, which speaks the newest protocol on the loopback port that it is given."""

import sys

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("modern", log_level="ERROR")


@server.tool()
async def grow(context: Context) -> str:
    server.add_tool(lambda: "here", name="new")
    await context.notify_tools_changed()
    return context.request_context.protocol_version


if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
