"""Signed orders, which bring a gateway a model or mutes. Only a gateway with `trust` imports this."""
