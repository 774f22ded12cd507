"""Brings a store that an earlier release wrote up to the current format."""
