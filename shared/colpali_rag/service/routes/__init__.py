"""The HTTP routes, by what they act on."""
