"""envfarm's benchmarks, which `make bench` runs.

Each module in `bench.sections` is one section. Its docstring is the heading, its `ROWS` names what
it can measure, and its `measure(row, settings)` returns that row's figures by name.
"""
