"""Composite operations, spelled in operators that have native kernels.

Any front end may use them. None adds an op type, so none is frozen by the file format.
"""
