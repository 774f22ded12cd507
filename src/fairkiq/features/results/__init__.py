"""Tracked jobs: their status and result, and cancelling them."""
