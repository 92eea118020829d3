"""A module for each subject. A view takes a Visit, and returns what its template shows."""
