"""Speed and memory, measured side by side. Run `make bench`; docs/benchmarks.md has the method."""
