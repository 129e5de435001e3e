"""An emulated network with its own Open vSwitch and controller, isolated from the machine's network."""

import contextlib
import http.client
import json
import os
import sysconfig
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from mininet_topos import devices, openvswitch
from mininet_topos.controller import LOOPBACK, NETWORK_FILE, ControllerProcess, ExternalController, ManagedController
from mininet_topos.database import run_database
from mininet_topos.function_daemon import TOKEN_VARIABLE, FunctionDaemonProcess
from mininet_topos.kernel import has_netem
from mininet_topos.network_checks import check_address_pool, warn_if_disconnected
from mininet_topos.plan import LabPlan
from mininet_topos.postgres import PostgresServer
from mininet_topos.queue_rates import QueueRateUpdater
from mininet_topos.receive_buffers import enlarge_receive_buffers
from mininet_topos.running import DESCRIPTION_FILE, LabDescription, RunningLab
from mininet_topos.sandbox import LabError, Sandbox, require_tools
from mininet_topos.teardown import close_sandbox
from ryu_dcbns.model.network import Network

READY_TIMEOUT_S = 120
_POLL_INTERVAL_S = 0.05
# The time allowed for a controller without an API to install its packet-in rules.
_RULE_INSTALL_DELAY_S = 1.0
_DEFAULT_CONTROLLER = ManagedController()


class Lab(RunningLab):
    """Runs from construction until `close()`, the end of a `with` block, or the end of this process.

    With `controller=None` the switches connect to any listener on port 6653 of the lab's loopback.
    With `tuned=False` Open vSwitch keeps its default allocator and flow cache, as it does under Mininet.
    With `standby=True` two managed controllers share a PostgreSQL `database`, and `api_url` lists both.
    """

    def __init__(
        self,
        network: Network | str | Path,
        controller: ManagedController | ExternalController | None = _DEFAULT_CONTROLLER,
        *,
        tuned: bool = True,
        standby: bool = False,
    ) -> None:
        if standby and not isinstance(controller, ManagedController):
            raise LabError("standby needs a managed controller")
        if not isinstance(network, Network):
            from ryu_dcbns.formats import load_network

            network = load_network(network)
        plan = LabPlan(network)
        # A managed controller may read its pool from a config file named in `args`, and then checks it itself.
        if not (isinstance(controller, ManagedController) and controller.args):
            check_address_pool(
                plan, {**os.environ, **(controller.env if isinstance(controller, ManagedController) else {})}
            )
        warn_if_disconnected(plan)
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.controllers: list[ControllerProcess] = []
        self.function_daemon: FunctionDaemonProcess | None = None
        self.database: PostgresServer | None = None
        with contextlib.ExitStack() as self._cleanup:
            sandbox = Sandbox.create()
            self._cleanup.callback(close_sandbox, sandbox)
            require_tools("tc", "ethtool", "ovsdb-server", "ovs-vswitchd")
            sandbox.get_path(NETWORK_FILE).write_text(plan.network.model_dump_json(exclude_none=True), encoding="utf-8")
            api_url = None
            if isinstance(controller, ManagedController):
                # Started first, so that the imports run while the network is built.
                self._start_controllers(sandbox, controller, standby)
                api_url = ",".join(process.api_url for process in self.controllers)
            elif controller:
                self._attach_controller(sandbox, controller)
                api_url = controller.api_url
            description = LabDescription(
                datapath=openvswitch.detect_datapath(),
                netem=has_netem(),
                controller_target=f"tcp:{LOOPBACK}:{openvswitch.OPENFLOW_PORT}",
                standby_target=f"tcp:{LOOPBACK}:{openvswitch.OPENFLOW_PORT + 1}" if standby else None,
                api_url=api_url,
            )
            super().__init__(sandbox, plan, description)
            self._build_network(tuned)
            self._cleanup.callback(QueueRateUpdater(sandbox, plan).close)
            self._cleanup = self._cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    @property
    def controller(self) -> ControllerProcess:
        if not self.controllers:
            raise LabError("this lab has no managed controller")
        return self.controllers[0]

    def check_controller(self) -> None:
        """Raise `LabError` with the last log lines if every managed controller has exited."""
        if self.controllers and not self._list_running_controllers():
            self.controller.check_running()

    def wait_for_interrupt(self) -> None:
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                self.check_controller()
                time.sleep(0.5)

    def build_environment(self) -> dict[str, str]:
        """Return the environment in which `dcbns`, run outside the lab, addresses this lab and its controller."""
        path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        api_variables = {"DCBNS_API_URL": self.api_url} if self.api_url else {}
        return {**os.environ, "PATH": path, "DCBNS_LAB": str(self.id), **api_variables}

    def wait_ready(self, timeout_s: float = READY_TIMEOUT_S) -> None:
        """Wait until the API lists the whole network or, without an API, until every switch is connected."""
        deadline = time.monotonic() + timeout_s
        while missing := self._describe_missing_parts():
            self.check_controller()
            if time.monotonic() > deadline:
                raise LabError(f"the lab was not ready after {timeout_s:g} s: {missing}")
            time.sleep(_POLL_INTERVAL_S + len(self.plan.switches) / 2000)

    def _list_running_controllers(self) -> list[ControllerProcess]:
        return [controller for controller in self.controllers if controller.process.poll() is None]

    def _describe_missing_parts(self) -> str | None:
        if self.api_url is None:
            disconnected_count = len(self.plan.switches) - openvswitch.count_connected_switches(self.sandbox)
            if disconnected_count:
                return f"{disconnected_count} switches have no controller"
            time.sleep(_RULE_INSTALL_DELAY_S)
            self._announce_hosts(known_ips=set())
            return None
        token = (self.controller.env if self.controllers else os.environ).get("DCBNS_API_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        # A standby redirects to the leader.
        for url in [controller.api_url for controller in self._list_running_controllers()] or self.api_url.split(","):
            try:
                with self._opener.open(
                    urllib.request.Request(f"{url}/v1/network", headers=headers), timeout=5
                ) as reply:
                    discovered = json.load(reply)
            except (OSError, ValueError, http.client.HTTPException) as error:
                return f"{url} does not answer ({error})"
        counts = {
            part: (len(discovered[part]), len(getattr(self.network, part))) for part in ("nodes", "edges", "hosts")
        }
        # An external controller may have no network file, and then discovers a host only when it sends.
        if not self.controllers and len(discovered["edges"]) >= len(self.network.edges):
            self._announce_hosts(known_ips={host["ip"] for host in discovered["hosts"]})
        shortfalls = [
            f"{discovered_count} of {expected_count} {part}"
            for part, (discovered_count, expected_count) in counts.items()
            if discovered_count < expected_count
        ]
        return f"the controller has discovered {', '.join(shortfalls)}" if shortfalls else None

    def _announce_hosts(self, known_ips: set[str]) -> None:
        for host in self.plan.hosts.values():
            if host.ip not in known_ips:
                devices.send_gratuitous_arp(self.sandbox, host)

    def _start_controllers(self, sandbox: Sandbox, settings: ManagedController, standby: bool) -> None:
        self.function_daemon = daemon = FunctionDaemonProcess(sandbox, settings)
        self._cleanup.callback(daemon.close)
        env = {**settings.env, TOKEN_VARIABLE: daemon.token, "DCBNS_FUNCTION_DAEMON_URL": daemon.url}
        if standby:
            self.database = self._cleanup.enter_context(run_database(sandbox, env.get("DCBNS_STATE_DIR")))
            env["DCBNS_STORE_URL"] = self.database.url
        api_ports = settings.api_ports
        for index in range(1 + standby):
            process = ControllerProcess(sandbox, ManagedController(env, settings.args, api_ports), index)
            self.controllers.append(self._cleanup.enter_context(contextlib.closing(process)))
            api_ports = range(process.api_port + 1, 2**16) if any(api_ports) else api_ports

    def _attach_controller(self, sandbox: Sandbox, controller: ExternalController) -> None:
        controller.start_relay(sandbox)
        # An external controller can use a daemon only if the user has given both the same token.
        if os.environ.get(TOKEN_VARIABLE):
            self.function_daemon = FunctionDaemonProcess(sandbox, controller)
            self._cleanup.callback(self.function_daemon.close)

    def _build_network(self, tuned: bool) -> None:
        sandbox, plan, config = self.sandbox, self.plan, self.description

        def populate_database() -> None:
            openvswitch.start_database(sandbox)
            openvswitch.refresh_status(sandbox)
            openvswitch.add_bridges(sandbox, plan.switches.values(), config.datapath, config.targets)

        with ThreadPoolExecutor() as pool:
            database = pool.submit(populate_database)
            devices.create_veth_pairs(sandbox, plan)
            devices.set_ports_up(sandbox, plan)
            database.result()
            # ovs-vswitchd starts slowest, and applies concurrent device changes in one pass afterwards.
            vswitchd = pool.submit(openvswitch.start_vswitchd, sandbox, config.datapath, tuned=tuned)
            devices.shape_links(sandbox, plan)
            devices.configure_hosts(sandbox, plan)
            vswitchd.result()
        openvswitch.check_ports(sandbox)
        if tuned and config.datapath == "netdev":
            enlarge_receive_buffers(sandbox)
        self._faults.apply_configured_delays()
        temporary_path = sandbox.get_path(f"{DESCRIPTION_FILE}.new")
        temporary_path.write_text(config.model_dump_json())
        temporary_path.rename(sandbox.get_path(DESCRIPTION_FILE))
