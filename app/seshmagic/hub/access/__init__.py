"""Tenants, tokens and scopes."""
