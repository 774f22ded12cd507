"""The producing side: from a call to a stored job."""
