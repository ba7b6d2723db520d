"""Lets `python -m jaxreg` run the command line."""

from jaxreg.cli import main

raise SystemExit(main())
