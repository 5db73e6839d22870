"""Speed, memory and calibration. Run `python -m benchmarks`."""
