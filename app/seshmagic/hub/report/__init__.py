"""The fleet report: what needs attention across a tenant's installations."""
