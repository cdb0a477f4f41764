"""Build steps that derive code from the headers in include/."""
