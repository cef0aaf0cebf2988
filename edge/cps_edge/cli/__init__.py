"""The `cps-edge` command, one module a subcommand."""
