"""Models that run in this process. The only place that imports torch.

This file imports nothing, since render workers load `geometry` and must stay small.
"""
