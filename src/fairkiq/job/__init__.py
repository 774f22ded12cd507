"""What a job is: its definition, options, arguments and payload. Nothing here does I/O."""
