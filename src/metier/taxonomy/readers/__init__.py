"""One reader for each publisher, and one for the user's own table."""
