"""The `Scorer` protocol, the trained models that implement it, and their file format."""
