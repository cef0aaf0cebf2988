"""Reading, auditing and splitting a plant's history."""
