"""Redis and Valkey. docs/storage.md describes the keys; each script in lua/ is one change."""
