"""Plans as data: how they are written, and what makes one valid. The engine runs them."""
