"""A replication hub for workflow-run inventories and AI-agent transcripts."""
