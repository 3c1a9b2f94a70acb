"""Pages and queries as a model's input. `geometry` and `resampling` load without torch."""
