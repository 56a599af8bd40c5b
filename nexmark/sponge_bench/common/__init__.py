"""What the benchmarks share: processes, measurements and reports."""
