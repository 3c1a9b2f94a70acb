"""The MCP server behind `colpali-rag mcp`."""

from colpali_rag.errors import needs_extra

with needs_extra("mcp"):
    from colpali_rag.mcp.server import create_server

__all__ = ["create_server"]
