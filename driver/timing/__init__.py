"""Benchmarks: schedules and other engines timed side by side, each kernel against the machine's limits."""
