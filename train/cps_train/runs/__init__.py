"""Fitting and updating a model, and the run folder that holds the result."""
