"""The working side. docs/architecture.md tells who starts whom."""
