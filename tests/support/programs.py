"""Tests that need a program are skipped without it, except in CI."""

import os

import pytest


def require(found, program):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return found
