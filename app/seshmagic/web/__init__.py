"""The dashboard and the local Sessions panel."""
