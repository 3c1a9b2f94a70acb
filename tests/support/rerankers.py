"""A reranker whose order is easy to foresee."""

import math


class LastPageFirst:
    def __init__(self):
        self.read = []

    def score(self, query, pages):
        self.read.append(len(pages))
        return [page.number if page.text else math.nan for page in pages]
