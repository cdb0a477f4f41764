"""The `.om` file: GraphEngine's container around a GeModel. See docs/file-format.md."""

from ge.model.om.container import FORMAT_VERSION
from ge.model.om.model_file import load, parse, save

__all__ = ["FORMAT_VERSION", "load", "parse", "save"]
