"""Arguments on their way through JSON. They arrive as they were sent, or are refused."""
