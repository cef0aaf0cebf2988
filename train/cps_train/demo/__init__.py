"""A simulated gas pipeline, and the parts of `cps-train demo` that run a detector on it."""
