"""The stores that jobs go through."""
