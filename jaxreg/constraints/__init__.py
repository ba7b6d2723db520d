"""Constraints as users state them, and the matrix of linear relations that they amount to."""

from jaxreg.constraints.builders import Builder, decaying, inequalities, monotone
from jaxreg.constraints.system import System, resolve

__all__ = ["Builder", "System", "decaying", "inequalities", "monotone", "resolve"]
