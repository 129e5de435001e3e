"""Network functions that run: the catalog, the daemon beside each Open vSwitch, its runtime and its client."""
