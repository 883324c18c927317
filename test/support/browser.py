"""Load a page in headless Chromium."""

import os
import re
import shutil
import subprocess
import tempfile

import pytest

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom --enable-logging=stderr"
)


def render_in_browser(page):
    """The page's DOM after its scripts have run without an error, with the scripts removed."""
    browser = shutil.which("chromium") or pytest.skip("no chromium")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [*_FLAGS.split(), f"--user-data-dir={profile}"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        process = subprocess.run([browser, *flags, page.as_uri()], capture_output=True, timeout=120)
    assert b"Uncaught" not in process.stderr
    return re.sub(r"<script.*?</script>", "", process.stdout.decode(), flags=re.DOTALL)
