"""Static AIPP: image preprocessing that a configuration file describes and a model contains."""

from ge.frontend.aipp.config import AippConfig, read_configs
from ge.frontend.aipp.steps import preprocess, stored_shape

__all__ = ["AippConfig", "preprocess", "read_configs", "stored_shape"]
