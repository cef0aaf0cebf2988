"""A small simulated tank and a model of it."""
