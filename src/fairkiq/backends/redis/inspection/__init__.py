"""What only an operator asks of Redis. No call holds it for more than a few milliseconds."""
