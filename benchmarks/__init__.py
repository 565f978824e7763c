"""One command for each page of docs/benchmarks, such as ``python -m benchmarks.power``."""
