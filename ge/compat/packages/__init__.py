"""Packages that `ge env` offers under their own names, and that nothing imports from here."""
