"""The problem and its solvers. All of it is pure, and runs on the host or under `jit`."""
