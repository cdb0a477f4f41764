"""Engines choose the kernels and weight layouts for one kind of device."""
