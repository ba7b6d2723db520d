"""The command line: arguments, configs, running variants, results and the report."""

from jaxreg.cli.arguments import main

__all__ = ["main"]
