"""Candidates, then MaxSim, then fusion; and the upkeep that keeps candidates good."""
