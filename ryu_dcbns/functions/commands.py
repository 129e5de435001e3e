"""Runs the system tools that the runtime is built on."""

import subprocess

from ryu_dcbns.functions.protocol import COMMAND_TIMEOUT_S
from ryu_dcbns.model.errors import UnavailableError


def run_tool(*argv: str, stdin: str = "") -> str:
    """Return the standard output of `argv`, or raise `UnavailableError` with its standard error."""
    try:
        result = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"cannot run {argv[0]}: {error}") from None
    if result.returncode:
        raise UnavailableError(f"{argv[0]} failed: {result.stderr.strip()[-500:]}")
    return result.stdout
