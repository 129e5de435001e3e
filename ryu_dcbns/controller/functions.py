"""Keeps the function daemons running exactly the instances that slices list in `function_instances`."""

import itertools
import logging
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import eventlet

from ryu_dcbns.functions.catalog import load_catalog
from ryu_dcbns.functions.client import DaemonClient
from ryu_dcbns.functions.protocol import INSTANCE_ID_DIGITS, InstanceStatus
from ryu_dcbns.model.errors import InvalidInputError, NotFoundError, UnavailableError
from ryu_dcbns.model.function import PORT_NUMBERS, FunctionInstance
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.spec import compile_request
from ryu_dcbns.model.view import SwitchTopology
from ryu_dcbns.settings import Settings
from ryu_dcbns.slicing.effects import SliceUpdate
from ryu_dcbns.slicing.events import Event, FunctionFaultReported, FunctionsChanged

log = logging.getLogger(__name__)

# The rules of a slice's old route drain through its old instances.
STOP_DELAY_S = 0.3
RETRY_DELAY_S = 0.5


class FunctionManager:
    """One task for each daemon in use polls it, starts missing instances and stops unknown ones.

    Without a `function_token` no daemon is contacted.
    """

    def __init__(
        self, settings: Settings, submit_event: Callable[[Event], None], is_leader: Callable[[], bool]
    ) -> None:
        self._settings, self._submit_event, self._is_leader = settings, submit_event, is_leader
        self._catalog = load_catalog(settings.functions)
        self._clients: dict[str, DaemonClient] = {}
        self._watched_urls: set[str] = set()
        # By slice id: the committed instances by virtual node id, and the instances of a transaction in flight.
        self._committed: dict[str, dict[str, FunctionInstance]] = {}
        self._pending: dict[str, list[FunctionInstance]] = {}
        # By instance id. An instance is in `_urls` and `_known` from before it starts until it is stopped.
        self._known: dict[str, FunctionInstance] = {}
        self._urls: dict[str, str] = {}
        self._statuses: dict[str, InstanceStatus] = {}
        self._repairing_ids: set[str] = set()
        self._reported_faults: dict[str, str] = {}
        # A released port is not reused soon, and after a restart is unlikely to be an orphan's.
        offset = secrets.randbelow(len(PORT_NUMBERS))
        self._port_numbers = itertools.cycle([*PORT_NUMBERS[offset:], *PORT_NUMBERS[:offset]])

    def adopt_instances(self, slices: Iterable[Slice]) -> None:
        """Take over the instances of the stored `slices`, and have every other instance stopped. Call it once."""
        if self._catalog.daemons:
            self._submit_event(FunctionsChanged(frozenset(self._catalog.daemons)))
        for slice_ in slices:
            if slice_.function_instances:
                self._committed[slice_.id] = dict(slice_.function_instances)
                for instance in slice_.function_instances.values():
                    self._register_instance(instance)
        if self._settings.function_token:
            for url in {
                *self._urls.values(),
                *(self._catalog.daemons.values() or [self._settings.function_daemon_url]),
            }:
                self._watch_daemon(url)
        else:
            for slice_id in self._committed:
                evidence = "its functions cannot be checked: DCBNS_FUNCTION_TOKEN is not set"
                self._submit_event(FunctionFaultReported(slice_id, evidence))

    def reload_catalog(self) -> None:
        self._catalog = load_catalog(self._settings.functions)
        self._submit_event(FunctionsChanged(frozenset(self._catalog.daemons) or None))

    def check_request(self, request: SliceRequest) -> None:
        self._catalog.check_names(compile_request(request).function_names.values())

    def start_functions(self, update: SliceUpdate, switch_topology: SwitchTopology) -> Slice:
        """Return `update.after` with a running instance of each named function. `finalize_functions` must follow.

        An instance whose node is unchanged is kept, and its daemon is contacted only if its cores have changed.
        """
        _, before, slice_, install = update
        assert slice_
        if not slice_.embedding:
            # A preempted slice gives up its cores. One that only lacks a route keeps its functions and their state.
            return slice_.replace(function_instances=frozendict()) if before and before.embedding else slice_
        if not (install or slice_.function_instances):
            return slice_
        committed, instances = self._committed.get(slice_.id, {}), {}
        dpids = {node: dpid for dpid, node in switch_topology.node_by_dpid.items()}
        pending = self._pending[slice_.id] = []
        for node_id, name in slice_.spec.function_names.items():
            node, cpu = slice_.embedding.node_mapping[node_id], slice_.spec.functions[node_id]
            current = committed.get(node_id)
            if current and (current.name, current.node, current.dpid) == (name, node, dpids.get(node, current.dpid)):
                instances[node_id] = current._replace(cpu=cpu)
            else:
                instances[node_id] = self._create_instance(name, node, dpids[node], cpu)
            if instances[node_id] != current:
                pending.append(instances[node_id])
        self._start_instances(pending)
        return slice_.replace(function_instances=frozendict(instances))

    def finalize_functions(self, slice_id: str, slice_: Slice | None) -> None:
        """Keep only the instances of version `slice_`. A quota that a failed transaction changed is reset by a poll."""
        candidates = [*self._committed.pop(slice_id, {}).values(), *self._pending.pop(slice_id, ())]
        if slice_ and slice_.function_instances:
            self._committed[slice_id] = dict(slice_.function_instances)
        kept_ids = {instance.id for instance in self._committed.get(slice_id, {}).values()}
        for instance_id in {instance.id for instance in candidates} - kept_ids:
            eventlet.spawn_after(STOP_DELAY_S, self._stop_instance, instance_id)
        self._report_fault(slice_id)

    def describe_catalog(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "description": definition.description, "has_output": definition.output is not None}
            for name, definition in sorted(self._catalog.functions.items())
        ]

    def describe_instances(self, slice_: Slice) -> list[dict[str, Any]]:
        descriptions = []
        for node_id, instance in slice_.function_instances.items():
            status, definition = self._statuses.get(instance.id), self._catalog.functions.get(instance.name)
            descriptions.append(
                {
                    "id": node_id,
                    "name": instance.name,
                    "node": instance.node,
                    "cpu": instance.cpu,
                    "state": "unknown" if status is None else "restarting" if status.fault else "running",
                    "restarts": status.restarts if status else 0,
                    "pid": status and status.pid,
                    "has_output": bool(definition and definition.output),
                }
            )
        return descriptions

    def read_output(self, slice_: Slice, function: str) -> tuple[bytes, str]:
        """Return the output and media type of the function whose virtual node id, or else unique name, is given."""
        instances = slice_.function_instances
        named = [instance for instance in instances.values() if instance.name == function]
        if (instance := instances.get(function) or (named[0] if len(named) == 1 else None)) is None:
            listing = ", ".join(f"{node_id} ({each.name})" for node_id, each in instances.items()) or "none"
            problem = "several functions" if named else "no function"
            raise NotFoundError(f"slice {slice_.id} runs {problem} {function!r}; its functions are: {listing}")
        if (definition := self._catalog.functions.get(instance.name)) and not definition.output:
            raise InvalidInputError(f"function {instance.name!r} has no output command in the catalog")
        return self._get_client(self._urls[instance.id]).read_output(instance.id)

    def _create_instance(self, name: str, node: str, dpid: int, cpu: float) -> FunctionInstance:
        used_ports = {port for each in self._known.values() if each.dpid == dpid for port in each.ports}
        if len(used_ports) + 2 > len(PORT_NUMBERS):
            raise UnavailableError(f"node {node} runs {len(used_ports) // 2} functions, which is the limit")
        ports = (port for port in self._port_numbers if port not in used_ports)
        while (instance_id := secrets.token_hex(INSTANCE_ID_DIGITS // 2)) in self._known:
            pass
        instance = FunctionInstance(instance_id, name, node, cpu, dpid, (next(ports), next(ports)))
        self._register_instance(instance)
        return instance

    def _register_instance(self, instance: FunctionInstance) -> None:
        self._known[instance.id] = instance
        self._urls[instance.id] = self._catalog.daemons.get(instance.node, self._settings.function_daemon_url)

    def _get_client(self, url: str) -> DaemonClient:
        if not self._settings.function_token:
            raise UnavailableError(
                "no function can run: start `dcbns function daemon`, and give it and the controller the same "
                "DCBNS_FUNCTION_TOKEN"
            )
        if url not in self._clients:
            self._clients[url] = DaemonClient(url, self._settings.function_token)
        return self._clients[url]

    def _start_instances(self, instances: Iterable[FunctionInstance]) -> None:
        """Call the daemons in parallel, and raise the first error once all have answered."""

        def start_on_daemon(url: str) -> UnavailableError | None:
            try:
                client = self._get_client(url)
                self._watch_daemon(url)
                client.start_instances(instances_by_url[url])
            except UnavailableError as error:
                return error
            for instance in instances_by_url[url]:
                status = InstanceStatus(id=instance.id, cpu=instance.cpu, pid=None, restarts=0, fault=None)
                self._statuses.setdefault(instance.id, status)
            return None

        instances_by_url = defaultdict(list)
        for instance in instances:
            instances_by_url[self._urls[instance.id]].append(instance)
        if errors := list(filter(None, eventlet.GreenPool().imap(start_on_daemon, instances_by_url))):
            raise errors[0]

    def _stop_instance(self, instance_id: str) -> None:
        url = self._urls.pop(instance_id)
        try:
            self._get_client(url).stop_instance(instance_id)
        except UnavailableError as error:
            log.info("Function %s will be stopped later: %s", instance_id, error)
        del self._known[instance_id]
        self._statuses.pop(instance_id, None)

    def _watch_daemon(self, url: str) -> None:
        if url not in self._watched_urls:
            self._watched_urls.add(url)
            eventlet.spawn_n(self._poll_daemon, url)

    def _poll_daemon(self, url: str) -> None:
        """Return only if the first answer shows that the daemon has nothing to do."""
        client, version, is_used = self._get_client(url), "", False
        while True:
            # An instance that is committed later may be missing from the answer.
            expected_ids = {instance.id for _, instance in self._list_committed(url)}
            try:
                listing = client.list_instances(version)
            except UnavailableError as error:
                self._set_faults([instance for _, instance in self._list_committed(url)], error)
                version = ""
            else:
                is_used = is_used or bool(listing.instances) or url in self._urls.values()
                if not is_used:
                    self._watched_urls.remove(url)
                    return
                # A leader that was paused would stop its successor's instances as orphans.
                version = listing.version if self._is_leader() else ""
                if version:
                    self._reconcile_daemon(client, listing.instances, expected_ids)
            if not version:
                eventlet.sleep(RETRY_DELAY_S)

    def _reconcile_daemon(self, client: DaemonClient, statuses: list[InstanceStatus], expected_ids: set[str]) -> None:
        """Each repair has its own task, so that a slow one delays no report. The next poll retries one that failed."""
        listed = {status.id: status for status in statuses}
        self._statuses |= {key: status for key, status in listed.items() if key in self._known}
        expected = [pair for pair in self._list_committed(client.url) if pair[1].id in expected_ids]
        # After a failed start, the fault keeps that error.
        missing = [each for _, each in expected if each.id not in listed and not self._get_fault(each)]
        self._set_faults(missing, "its daemon has restarted")
        repairs: dict[str, FunctionInstance | None] = dict.fromkeys(listed.keys() - self._known.keys())
        for slice_id, instance in expected:
            if slice_id not in self._pending and (instance.id not in listed or listed[instance.id].cpu != instance.cpu):
                repairs[instance.id] = instance
        for instance_id in repairs.keys() - self._repairing_ids:
            self._repairing_ids.add(instance_id)
            eventlet.spawn_n(self._repair_instance, client, instance_id, repairs[instance_id])

    def _repair_instance(self, client: DaemonClient, instance_id: str, instance: FunctionInstance | None) -> None:
        """Start `instance` or set its quota. Without one, stop `instance_id`."""
        try:
            if instance:
                client.start_instances([instance])
            else:
                log.info("Stopping function %s, which belongs to no slice", instance_id)
                client.stop_instance(instance_id)
        except UnavailableError as error:
            self._set_faults([instance] if instance else [], error)
        finally:
            self._repairing_ids.remove(instance_id)

    def _list_committed(self, url: str) -> list[tuple[str, FunctionInstance]]:
        return [
            (slice_id, instance)
            for slice_id, instances in self._committed.items()
            for instance in instances.values()
            if self._urls[instance.id] == url
        ]

    def _set_faults(self, instances: Iterable[FunctionInstance], cause: object) -> None:
        """Mark `instances` as faulty, and report every slice whose fault has changed."""
        for instance in instances:
            status = self._statuses.get(instance.id)
            if instance.id in self._known:
                self._statuses[instance.id] = InstanceStatus(
                    id=instance.id,
                    cpu=instance.cpu,
                    pid=None,
                    restarts=status.restarts if status else 0,
                    fault=str(cause),
                )
        for slice_id in self._committed:
            self._report_fault(slice_id)

    def _get_fault(self, instance: FunctionInstance) -> str | None:
        return self._statuses[instance.id].fault if instance.id in self._statuses else None

    def _report_fault(self, slice_id: str) -> None:
        faults = (
            f"function {instance.name} on {instance.node} is down: {cause}"
            for instance in self._committed.get(slice_id, {}).values()
            if (cause := self._get_fault(instance))
        )
        if (fault := next(faults, None)) != self._reported_faults.pop(slice_id, None):
            self._submit_event(FunctionFaultReported(slice_id, fault))
        if fault:
            self._reported_faults[slice_id] = fault
