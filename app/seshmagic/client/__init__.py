"""The typed HTTP client of the hub. Start from `seshmagic.client.hub.HubClient`."""
