"""Where and how array code runs: the host or a trace, devices, threads and random draws."""
