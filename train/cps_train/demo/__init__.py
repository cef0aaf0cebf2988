"""A simulated pipeline under attack, from training to alerts."""
