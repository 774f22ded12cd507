"""Pauses, weights and limits, for tenants and for queues."""
