"""The durable state of a controller: its slices, drains and events, and the agent's learning."""
