"""The working side. docs/architecture.md follows a job through it."""
