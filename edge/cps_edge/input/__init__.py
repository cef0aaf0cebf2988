"""From messages to records."""
