"""The papers' tables and baselines: what `compare` and `reproduce` measure."""
