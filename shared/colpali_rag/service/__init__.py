"""The HTTP service and its web page."""

from colpali_rag.errors import needs_extra

with needs_extra("serve"):
    from colpali_rag.service.app import create_app, serve
    from colpali_rag.service.config import ServiceConfig

__all__ = ["ServiceConfig", "create_app", "serve"]
