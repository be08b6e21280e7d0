"""Full-text search over keyed hashes of words, checked against the decrypted text."""
