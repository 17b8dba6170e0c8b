"""An ML compiler that is fast on loops."""

from rlx._native import __version__

__all__ = ["__version__"]
