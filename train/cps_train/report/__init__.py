"""The HTML page that each fit writes."""
