"""The API that drives the compiler and the loader."""
