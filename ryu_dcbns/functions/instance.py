"""One running function: its namespace, cgroup and directory, and the thread that restarts its process."""

import contextlib
import logging
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from ryu_dcbns.formats.files import MEGABYTE
from ryu_dcbns.functions.catalog import FunctionDefinition
from ryu_dcbns.functions.cgroups import Cgroup
from ryu_dcbns.functions.namespace import FunctionNamespace
from ryu_dcbns.functions.protocol import COMMAND_TIMEOUT_S, InstanceSpec, InstanceStatus
from ryu_dcbns.functions.switch_ports import list_device_names
from ryu_dcbns.model.errors import DcbnsError, InvalidInputError, UnavailableError

log = logging.getLogger(__name__)

# The delay doubles with each exit, and is reset by a run that lasts as long as the maximum.
MIN_RESTART_DELAY_S, MAX_RESTART_DELAY_S = 0.5, 10.0
# A process that exits this soon after it is ready has failed to start.
MIN_UPTIME_S = 0.03
MAX_OUTPUT_BYTES = 64 * MEGABYTE
_LOG_CAPACITY = 4096
# Joins the cgroup, and then writes one newline to show that the command is about to start.
_JOIN_CGROUP = 'echo $$ > "$0" && echo >&2 && exec "$@"'
_CAPABILITIES = "-all,+net_admin,+net_raw,+net_bind_service,+setuid,+setgid,+chown,+dac_override,+kill"
# The kernel sends the signal when the thread that started the process ends.
_DROP_PRIVILEGES = ("setpriv", "--pdeathsig=KILL", "--no-new-privs", f"--bounding-set={_CAPABILITIES}")


class Instance:
    """`close` must follow construction. `on_change` is called, from any thread, when `get_status` has changed."""

    def __init__(
        self,
        spec: InstanceSpec,
        definition: FunctionDefinition,
        parent_cgroup: Cgroup,
        parent_directory: Path,
        on_change: Callable[[], None],
    ) -> None:
        self.spec, self._definition, self._on_change = spec, definition, on_change
        self._directory = parent_directory / spec.id
        self._process: subprocess.Popen[bytes] | None = None
        self._restart_count, self._log_tail = 0, b""
        self._process_fault: str | None = None
        self._port_fault: str | None = None
        self._is_closing = threading.Event()
        with contextlib.ExitStack() as cleanup:
            self._directory.mkdir()
            cleanup.callback(shutil.rmtree, self._directory, ignore_errors=True)
            self._namespace = cleanup.enter_context(contextlib.closing(FunctionNamespace(list_device_names(spec.id))))
            self._cgroup = parent_cgroup.create_child(spec.id)
            cleanup.callback(self._cgroup.remove)
            self._cgroup.set_quota(spec.cpu)
            self._cleanup = cleanup.pop_all()
        # Completes when the function first passes traffic, or has failed to.
        self.started: Future[None] = Future()
        self._supervisor = threading.Thread(target=self._supervise_process, daemon=True)
        self._supervisor.start()

    def get_status(self) -> InstanceStatus:
        process, fault = self._process, self._process_fault or self._port_fault
        pid = process.pid if process and process.returncode is None else None
        return InstanceStatus(id=self.spec.id, cpu=self.spec.cpu, pid=pid, restarts=self._restart_count, fault=fault)

    def set_cpu(self, cores: float) -> None:
        self._cgroup.set_quota(cores)
        self.spec = self.spec.model_copy(update={"cpu": cores})

    def set_port_fault(self, fault: str | None) -> None:
        if fault != self._port_fault:
            self._port_fault = fault
            self._on_change()

    def read_output(self) -> tuple[bytes, str]:
        """Return what the `output` command prints, and its media type."""
        if not self._definition.output:
            raise InvalidInputError(f"function {self.spec.name!r} has no output command")
        return self._run_to_completion("output", self._definition.output), self._definition.output_type

    def close(self) -> None:
        self._is_closing.set()
        while self._supervisor.is_alive():
            self._cgroup.kill_processes()
            self._supervisor.join(0.02)
        self._cleanup.close()

    def _supervise_process(self) -> None:
        try:
            if self._definition.setup:
                self._run_to_completion("setup", self._definition.setup)
            self._start_process()
        except Exception as error:
            self.started.set_exception(UnavailableError(f"function {self.spec.name!r} did not start: {error}"))
            self._stop_process()
            return
        self.started.set_result(None)
        delay_s, fault = MIN_RESTART_DELAY_S, None
        while True:
            started_at = time.monotonic()
            fault = fault or self._wait_for_exit()
            if self._is_closing.is_set():
                self._stop_process()
                return
            if time.monotonic() - started_at >= MAX_RESTART_DELAY_S:
                delay_s = MIN_RESTART_DELAY_S
            log.warning("Function %s (%s): %s; restarting in %g s", self.spec.id, self.spec.name, fault, delay_s)
            if not (fault := self._restart_process(fault, delay_s)):
                self._restart_count += 1
                self._set_process_fault(None)
            delay_s = min(2 * delay_s, MAX_RESTART_DELAY_S)

    def _restart_process(self, fault: str, delay_s: float) -> str | None:
        """Stop the traffic, report `fault`, and restart after `delay_s`. Return why that failed, if it did."""
        try:
            # A dead firewall must not pass traffic.
            self._namespace.set_forwarding(False)
        except UnavailableError as error:
            fault += f"; its traffic could not be stopped: {error}"
        self._set_process_fault(fault)
        try:
            self._stop_process()
            if self._is_closing.wait(delay_s):
                return "it was stopped"
            self._start_process()
        except (DcbnsError, OSError) as error:
            return str(error)
        return None

    def _start_process(self) -> None:
        definition, is_ready = self._definition, threading.Event()
        assert definition.command
        self._process = process = self._spawn(definition.command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        threading.Thread(target=self._read_log, args=(process, is_ready), daemon=True).start()
        if not is_ready.wait(COMMAND_TIMEOUT_S):
            raise UnavailableError(f"it did not print {definition.ready_text!r} within {COMMAND_TIMEOUT_S:g} s")
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(MIN_UPTIME_S)
            raise UnavailableError(self._wait_for_exit())
        if definition.forwarding == "kernel":
            self._namespace.set_forwarding(True)

    def _stop_process(self) -> None:
        """Also kill the children of the process, which may have outlived it."""
        self._cgroup.kill_processes()
        if self._process:
            self._process.kill()
            self._process.wait()

    def _read_log(self, process: subprocess.Popen[bytes], is_ready: threading.Event) -> None:
        assert process.stdout
        self._log_tail, ready_text = b"", (self._definition.ready_text or "").encode()
        with process.stdout:
            while chunk := os.read(process.stdout.fileno(), 1 << 16):
                self._log_tail = self._log_tail[-_LOG_CAPACITY:] + chunk
                if ready_text in self._log_tail:
                    is_ready.set()
        is_ready.set()

    def _wait_for_exit(self) -> str:
        assert self._process
        return f"its process {_describe_exit(self._process.wait(), self._log_tail)}"

    def _set_process_fault(self, fault: str | None) -> None:
        self._process_fault = fault
        self._on_change()

    def _run_to_completion(self, field: str, command: str) -> bytes:
        # Files, unlike pipes, do not make this wait for a child that the command leaves running.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = self._spawn(command, stdout=output, stderr=errors)
            try:
                exit_code = process.wait(COMMAND_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                raise UnavailableError(f"its {field} command took more than {COMMAND_TIMEOUT_S:g} s") from None
            if exit_code:
                errors.seek(0)
                raise UnavailableError(f"its {field} command {_describe_exit(exit_code, errors.read(_LOG_CAPACITY))}")
            if output.tell() > MAX_OUTPUT_BYTES:
                raise UnavailableError(f"its {field} command printed more than {MAX_OUTPUT_BYTES // MEGABYTE} MB")
            output.seek(0)
            return output.read()

    def _spawn(self, command: str, **streams: Any) -> subprocess.Popen[bytes]:
        # The daemon's own environment holds its token.
        environment = {"PATH": os.pathsep.join(os.get_exec_path()), **self._definition.environment}
        with self._namespace.enter():
            return subprocess.Popen(
                ["/bin/sh", "-c", _JOIN_CGROUP, self._cgroup.process_file, *_DROP_PRIVILEGES, "/bin/sh", "-c", command],
                stdin=subprocess.DEVNULL,
                cwd=self._directory,
                env=environment,
                start_new_session=True,
                **streams,
            )


def _describe_exit(exit_code: int, log_tail: bytes) -> str:
    if exit_code < 0:
        return f"was killed by signal {-exit_code}"
    text = " ".join(log_tail.decode(errors="replace").split())[-300:]
    return f"exited with status {exit_code}" + (f": {text}" if text else "")
