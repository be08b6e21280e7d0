"""Runs the code of an earlier release, taken from git."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
RELEASED = tomllib.loads(Path(__file__).with_name("released.toml").read_text())


class Release:
    def __init__(self, commit, directory):
        self.directory = directory
        self.environment = {"PYTHONPATH": f"{directory / 'app'}{os.pathsep}{directory / 'workers'}"}
        directory.mkdir()
        if subprocess.run(["git", "cat-file", "-e", commit], cwd=CHECKOUT, capture_output=True).returncode:
            pytest.skip("this checkout lacks the history")
        tree = subprocess.check_output(["git", "archive", commit, "app", "workers", "tests"], cwd=CHECKOUT)
        subprocess.run(["tar", "x", "-C", directory], input=tree, check=True)

    def python(self, *arguments):
        """What the program prints."""
        environment = os.environ | self.environment
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.directory, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout
