"""The native parts of GE. Nothing here is public."""
