"""What workers have run, by job and by tenant."""
