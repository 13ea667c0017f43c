"""The HTTP API and the pages of `metier serve`."""
