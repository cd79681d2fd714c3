"""Model files. docs/model-files.md describes the format, which every later release must go on reading."""

from ridgeless.storage.files import load, save

__all__ = ["load", "save"]
