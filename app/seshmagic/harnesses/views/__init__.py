"""What readers are shown of a session: pages, trees, totals and Markdown. No database, no network."""
