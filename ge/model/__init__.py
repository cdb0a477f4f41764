"""A compiled model as plain records, and the `.om` file that stores it."""
