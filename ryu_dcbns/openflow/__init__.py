"""Everything that speaks OpenFlow: discovery, rules, reconciling and counters."""
