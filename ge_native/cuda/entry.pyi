"""Only C functions live here; see ge_native.sim.functions."""
