"""Reviews of low-confidence codes and proposed crosswalk links, stored in SQLite."""
