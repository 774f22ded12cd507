"""Adapters for frameworks. Each needs its framework, and none is loaded unless you import it."""
