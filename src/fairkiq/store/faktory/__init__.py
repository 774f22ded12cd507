"""Faktory: a server with first-in, first-out queues, and retries and a schedule of its own."""
