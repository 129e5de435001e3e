"""Mininet topologies and the self-contained lab."""
