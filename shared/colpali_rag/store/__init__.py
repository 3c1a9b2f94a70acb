"""Documents and pages at rest. `Store` is the way in, and `records` has what goes in and comes out."""
