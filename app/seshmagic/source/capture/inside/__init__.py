"""The code that runs inside a recorded command, once or more for every agent launch.

It imports only the standard library, and as little of that as it can. Shims and hooks load it as the
top-level package `inside`, so that no parent package is imported: keep its imports relative.
"""
