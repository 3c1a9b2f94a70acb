"""From a query to hits: candidates, then MaxSim, then fusion."""
