"""Workflow-run inventories: receiving, publishing and reading revisions."""
