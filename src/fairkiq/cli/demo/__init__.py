"""`fairkiq demo`: story.py drives a real worker, which runs jobs.py."""
