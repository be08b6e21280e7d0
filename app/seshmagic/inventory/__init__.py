"""What a run consists of: evidence, its resolution into facts, and views of those facts. No I/O."""
