"""From payload to record to feature row, with no I/O."""
