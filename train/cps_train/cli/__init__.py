"""The `cps-train` command, one module a subcommand."""
