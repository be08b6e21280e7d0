"""The hub: one package per feature, each with its routes, service and SQL."""
