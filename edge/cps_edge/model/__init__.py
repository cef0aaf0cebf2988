"""The model file: its manifest, its inference session and its self-test."""
