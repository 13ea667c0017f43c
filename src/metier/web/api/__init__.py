"""The HTTP routes, one module per resource. Operation IDs and model fields are part of the public API."""
