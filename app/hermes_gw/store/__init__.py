"""SQLite: the one writer, the local journal and its migrations."""
