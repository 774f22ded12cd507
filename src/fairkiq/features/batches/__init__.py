"""Batches: callbacks for when a set of jobs has run."""
