"""Drawing a site's plan from its logs, and reading logs by it."""
