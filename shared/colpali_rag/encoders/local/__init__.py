"""Models that run in this process. The only place that imports torch.

This file imports nothing, since `geometry` and `installation` must load without torch.
"""
