"""The hub: one package per feature, each with its routes, service and SQL."""

import os

# The hub does no linear algebra, for which NumPy would start a thread for each core in every process.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
