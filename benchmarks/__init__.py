"""Measurements beside their baselines. `python -m benchmarks` runs them; each module also runs alone."""
