"""Rerankers: models that read a query together with each page that a search has found."""
