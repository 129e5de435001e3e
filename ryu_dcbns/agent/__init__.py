"""Policies that choose among candidates, and the engine that runs them."""
