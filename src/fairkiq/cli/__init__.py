"""The command line. It handles arguments, signals and output, and holds no queue logic."""
