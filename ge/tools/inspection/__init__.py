"""What `ge inspect` finds in a model, as data, as text and as a page."""
