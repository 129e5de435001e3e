"""Runs function instances in network namespaces, attached to this machine's Open vSwitch."""

import logging
import secrets
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from ryu_dcbns.functions.catalog import FunctionCatalog
from ryu_dcbns.functions.cgroups import Cgroup
from ryu_dcbns.functions.cleanup import DaemonResources
from ryu_dcbns.functions.instance import Instance
from ryu_dcbns.functions.protocol import POLL_TIMEOUT_S, InstanceList, InstanceSpec
from ryu_dcbns.functions.switch_ports import SwitchPorts, list_device_names
from ryu_dcbns.model.errors import InvalidInputError, NotFoundError, UnavailableError

log = logging.getLogger(__name__)


class NamespaceRuntime:
    """Thread-safe. An instance is listed only once it has started."""

    def __init__(self, resources: DaemonResources, get_catalog: Callable[[], FunctionCatalog]) -> None:
        self._resources, self._get_catalog = resources, get_catalog
        self._ports = SwitchPorts(*resources)
        self._instances: dict[str, Instance] = {}
        # The instances that a thread is starting, changing or stopping.
        self._busy_ids: set[str] = set()
        self._condition = threading.Condition()
        self._version = secrets.token_hex(8)

    def start_instances(self, specs: Sequence[InstanceSpec]) -> None:
        """Start all of `specs` or none. Of one that is running, only the quota is set."""
        ids = {spec.id for spec in specs}
        if len(ids) < len(specs):
            raise InvalidInputError("instances has the same id more than once")
        self._acquire_ids(ids)
        try:
            started = self._create_instances([spec for spec in specs if spec.id not in self._instances])
            with self._condition:
                self._instances |= {instance.spec.id: instance for instance in started}
            for spec in specs:
                if spec.cpu != self._instances[spec.id].spec.cpu:
                    self._instances[spec.id].set_cpu(spec.cpu)
        finally:
            self._release_ids(ids)
        self._publish_change()

    def stop_instance(self, instance_id: str) -> None:
        self._acquire_ids({instance_id})
        try:
            with self._condition:
                instance = self._instances.pop(instance_id, None)
            if instance:
                self._publish_change()
                self._remove_instances([instance])
        finally:
            self._release_ids({instance_id})

    def list_instances(self, known_version: str) -> InstanceList:
        with self._condition:
            self._condition.wait_for(lambda: self._version != known_version, POLL_TIMEOUT_S)
            statuses = [instance.get_status() for instance in self._instances.values()]
            return InstanceList(version=self._version, instances=statuses)

    def read_output(self, instance_id: str) -> tuple[bytes, str]:
        if (instance := self._instances.get(instance_id)) is None:
            raise NotFoundError(f"no instance {instance_id!r} is running")
        return instance.read_output()

    def repair_ports(self) -> None:
        """Add again the ports that have left the switch, for example with their bridge."""
        with self._condition:
            instances = {key: instance for key, instance in self._instances.items() if key not in self._busy_ids}
        if not instances:
            return
        try:
            detached_ids = {spec.id for spec in self._ports.find_detached(each.spec for each in instances.values())}
        except UnavailableError as error:
            # The switch forwards without its database.
            log.warning("Could not check the functions' ports: %s", error)
            return
        for instance_id, instance in instances.items():
            instance.set_port_fault("its ports are not on the switch" if instance_id in detached_ids else None)
        for instance_id in detached_ids:
            self._acquire_ids({instance_id})
            try:
                if instance_id in self._instances:
                    self._ports.add_ports([instances[instance_id].spec])
                    instances[instance_id].set_port_fault(None)
            except UnavailableError as error:
                log.debug("Could not attach function %s: %s", instance_id, error)
            finally:
                self._release_ids({instance_id})

    def _create_instances(self, specs: Sequence[InstanceSpec]) -> list[Instance]:
        if not specs:
            return []
        catalog = self._get_catalog()
        catalog.check_names(spec.name for spec in specs)
        directory = self._resources.directory
        directory.mkdir(mode=0o700, exist_ok=True)
        cgroup = Cgroup.find_parent().create_child(self._resources.name)
        with ThreadPoolExecutor() as pool:
            futures = [
                pool.submit(Instance, spec, catalog.functions[spec.name], cgroup, directory, self._publish_change)
                for spec in specs
            ]
        try:
            instances = [future.result() for future in futures]
            # Their processes start meanwhile.
            self._ports.add_ports(specs)
            for instance in instances:
                instance.started.result()
        except BaseException:
            self._remove_instances([future.result() for future in futures if not future.exception()])
            raise
        return instances

    def _remove_instances(self, instances: Sequence[Instance]) -> None:
        try:
            self._ports.remove_ports(device for each in instances for device in list_device_names(each.spec.id))
        except UnavailableError as error:
            log.warning("Could not remove a function's ports: %s", error)
        for instance in instances:
            instance.close()

    def _acquire_ids(self, ids: set[str]) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self._busy_ids.isdisjoint(ids))
            self._busy_ids |= ids

    def _release_ids(self, ids: set[str]) -> None:
        with self._condition:
            self._busy_ids -= ids
            self._condition.notify_all()

    def _publish_change(self) -> None:
        with self._condition:
            self._version = secrets.token_hex(8)
            self._condition.notify_all()
