"""Commands that read the hub's runs."""
