"""Benchmarks that need a card."""
