"""Finds the transcripts that harnesses keep on this machine (`walk`), and reads them (`native`)."""
