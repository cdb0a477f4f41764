"""The layer under ais_bench, which some scripts use directly: tensors and a model, over pyACL."""

from .session import InferenceSession, session_options, tensor_desc
from .tensors import MemorySummary, Tensor, dtype

__all__ = ["InferenceSession", "MemorySummary", "Tensor", "dtype", "session_options", "tensor_desc"]
