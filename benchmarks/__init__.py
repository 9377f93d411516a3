"""Speed and memory, measured. Run each module with `python -m benchmarks.NAME`."""
