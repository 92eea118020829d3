#!/bin/sh
# Installs the two published MCP servers that the tests run, into build/mcp-servers. It needs npm and Node 18 or newer.
set -eu
cd "$(dirname "$0")/../../.."
folder=build/mcp-servers

"${PYTHON:-python3}" -m venv "$folder/python"
"$folder/python/bin/python" -m pip install --quiet --disable-pip-version-check \
    --constraint packaging/constraints.txt mcp-server-time==2026.10.19
npm install --prefix "$folder/node" --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel error \
    @modelcontextprotocol/server-everything@2026.8.31 @modelcontextprotocol/sdk@1.32.3
