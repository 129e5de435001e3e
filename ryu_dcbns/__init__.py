"""5G network slicing on OpenFlow 1.3, placed by a deep contextual bandit."""
