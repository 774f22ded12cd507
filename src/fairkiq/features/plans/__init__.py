"""Tenant plans: weights and limits that come from the app's own database."""
