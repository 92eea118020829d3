"""The official client, with a key."""

from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


@asynccontextmanager
async def official_client(url, key, mode="auto", headers=None):
    headers = {"Authorization": f"Bearer {key}"} | (headers or {})
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=30, verify=False) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client
