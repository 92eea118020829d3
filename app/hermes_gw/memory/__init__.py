"""What is kept about each person, and the knowledge base."""
