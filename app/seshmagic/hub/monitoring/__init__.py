"""What an operator sees from outside: probes, metrics and the request log."""
