"""The controller: its parts wired together, and the operations that clients call from many tasks at once."""

import logging
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path
from typing import Literal

import eventlet
from eventlet.queue import LightQueue
from eventlet.semaphore import Semaphore

from ryu_dcbns.agent.engine import Engine
from ryu_dcbns.controller.election import Election
from ryu_dcbns.controller.event_log import EventLog
from ryu_dcbns.controller.functions import FunctionManager
from ryu_dcbns.controller.graph_kernels import compile_graph_kernels
from ryu_dcbns.controller.host_lookup import look_up_hosts
from ryu_dcbns.controller.mirror import SliceMirror
from ryu_dcbns.controller.runner import COMMANDS_BETWEEN_YIELDS, EffectRunner
from ryu_dcbns.controller.store.base import Store
from ryu_dcbns.controller.store.sqlite import SqliteStore
from ryu_dcbns.controller.tenants import TenantDirectory, authorize_request
from ryu_dcbns.controller.training import USAGE_FORECAST_KEY, TrainingScheduler
from ryu_dcbns.controller.usage import LIVE_USAGE_SETTINGS, UsageSampler
from ryu_dcbns.formats import load_network
from ryu_dcbns.model.errors import DcbnsError, InvalidInputError, UnavailableError
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SliceChange, SliceRequest
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.tenant import OPERATOR, Tenant
from ryu_dcbns.openflow.connection.role import ControllerRole
from ryu_dcbns.openflow.dataplane import OpenFlowDataplane
from ryu_dcbns.openflow.discovery.service import STARTUP_GRACE_PERIOD_S
from ryu_dcbns.settings import Settings
from ryu_dcbns.slicing import events
from ryu_dcbns.slicing.effects import DrainResult, Plan
from ryu_dcbns.slicing.manager import SliceManager
lazy from ryu_dcbns.controller.store.postgres import PostgresStore

log = logging.getLogger(__name__)
BATCH_CONCURRENCY = 256
REFRESH_INTERVAL_S = 1.0
TAKEOVER_TIMER_INTERVAL_S = 0.001
# A smaller difference between the two clocks is jitter or slewing, and not a step.
MIN_CLOCK_STEP_S = 1.0


class Controller:
    """Its owner calls `run_periodic_tasks` many times a second. Readers use `manager`, but only `runner` drives it.

    With a `store_url` it starts as a standby. If it is later deposed it calls `on_deposed`, and must be discarded.
    A `caller` is a tenant, or `None` for the operator.
    """

    def __init__(
        self,
        settings: Settings,
        network: Network,
        engine: Engine,
        state_directory: Path,
        monotonic_clock: Callable[[], float] = time.monotonic,
        wall_clock: Callable[[], float] = time.time,
        on_deposed: Callable[[str], None] = lambda reason: None,
    ) -> None:
        self.settings, self.engine, self.wall_clock = settings, engine, wall_clock
        # Stored learning holds Unix times, so the manager's clock starts from one. It never steps.
        epoch = wall_clock() - monotonic_clock()
        self._clock = lambda: epoch + monotonic_clock()
        self._wall_offset_s = self._refresh_at = 0.0
        self._queue = queue = LightQueue()
        self.dataplane = OpenFlowDataplane(
            network,
            settings.address_pool,
            settings.host_subnet,
            monotonic_clock,
            on_snapshot=lambda: queue.put(events.TimerExpired()),
            on_health=lambda slice_id, health: queue.put(events.HealthReported(slice_id, health)),
            role=ControllerRole(is_standby=bool(settings.store_url), on_fenced=self._step_down),
        )
        self.manager = SliceManager(
            engine, network, settings.address_pool, first_id=secrets.randbits(39), usage=LIVE_USAGE_SETTINGS
        )
        self._usage_sampler = UsageSampler(self.manager, queue.put)
        self.tenants = TenantDirectory(settings.tenants, self.manager.table)
        commit_delay = self.dataplane.wait_for_pending_installs
        self.store: Store = (
            PostgresStore(settings.store_url, settings.lease_s, commit_delay)
            if settings.store_url
            else SqliteStore(state_directory, commit_delay)
        )
        self.event_log = EventLog(wall_clock, self.store, settings.history_days)
        self.functions = FunctionManager(settings, queue.put, lambda: not self.election or self.election.may_act)
        self.runner = EffectRunner(
            self.manager, queue, self.dataplane, self.functions, self.store, self.event_log, self._clock
        )
        self.runner.dispatch_event(self._build_quotas_event())
        self._drain_lock = Semaphore()
        self._training_schedulers: list[TrainingScheduler] = []
        self.election: Election | None = None
        if settings.store_url:
            assert isinstance(self.store, PostgresStore)
            mirror = SliceMirror(self.store, self.dataplane, self._compile_graph_kernels)
            self.election = Election(
                self.store,
                mirror,
                settings.get_advertised_url(),
                settings.lease_s,
                take_over=partial(self._take_over, mirror),
                write_pending=self._write_pending,
                on_deposed=on_deposed,
            )
            eventlet.spawn_n(self.election.run_forever)
        else:
            for slice_ in self._load_state(self.store.load_slices()):
                self.dataplane.restore(slice_)

    def create_slices(
        self, requests: Sequence[SliceRequest], caller: Tenant | None = None, *, dry_run: bool = False
    ) -> Sequence[Plan]:
        """Create all of `requests` or none. A request repeated with its `id` gets a plan without a decision."""
        if self.tenants.path:
            requests = [self.tenants.assign_owner(request, caller) for request in requests]
        for request in requests:
            if request.usage_mbps is not None:
                raise InvalidInputError("usage_mbps is a field of traces: a live slice's usage is measured")
            if request.arrival_s is not None:
                raise InvalidInputError(
                    "arrival_s is a field of traces, and a live slice starts at once: remove it, set lifetime_s for "
                    "the slice's duration, or play the trace with dcbns replay"
                )
            if not request.is_chain:
                self._compile_graph_kernels()
            if request.functions or request.nodes:
                self.functions.check_request(request)
            look_up_hosts(request, self.dataplane)
            if caller:
                authorize_request(caller, request, self.dataplane.get_snapshot())
        return self.runner.run_command(events.CreateSlices(requests, dry_run, actor=_get_actor(caller))).plans

    def create_batch(self, requests: Sequence[SliceRequest], caller: Tenant | None = None) -> list[Plan | DcbnsError]:
        """Each of `requests` succeeds or fails alone. They share the waits for the switches and the disk."""
        results: dict[int, Plan | DcbnsError] = {}
        failures: list[Exception] = []

        def create_one(index: int) -> None:
            try:
                results[index] = self.create_slices([requests[index]], caller)[0]
            except DcbnsError as error:
                results[index] = error
            except Exception as error:
                failures.append(error)

        pool = eventlet.GreenPool(BATCH_CONCURRENCY)
        for index in range(len(requests)):
            # Unlike `spawn`, this creates no event and no links for each task.
            pool.spawn_n(create_one, index)
            if (index + 1) % COMMANDS_BETWEEN_YIELDS == 0:
                eventlet.sleep(0)
        pool.waitall()
        if failures:
            raise failures[0]
        return [results[index] for index in range(len(requests))]

    def list_slices(self, caller: Tenant | None) -> list[Slice]:
        slices = self.manager.table.list_slices()
        return [slice_ for slice_ in slices if slice_.request.tenant == caller.name] if caller else slices

    def update_slice(self, slice_id: str, change: SliceChange, caller: Tenant | None = None) -> Slice:
        if caller:
            change = self.tenants.authorize_change(caller, slice_id, change)
        return self.runner.run_command(events.UpdateSlice(slice_id, change, _get_actor(caller))).plans[0].slice

    def delete_slice(self, slice_id: str, caller: Tenant | None = None) -> None:
        self.runner.run_command(events.DeleteSlice(slice_id, _get_actor(caller)))

    def set_drained(self, kind: Literal["link", "node"], name: str, *, is_drained: bool, dry_run: bool) -> DrainResult:
        """The drain is stored first, so that a store that fails changes nothing."""
        with self._drain_lock:
            result = self.runner.run_command(events.SetDrained(kind, name, is_drained, dry_run=True)).drain
            assert result
            if not dry_run:
                self.store.write_drain(kind, result.id, is_drained=is_drained)
                result = self.runner.run_command(events.SetDrained(kind, result.id, is_drained, actor=OPERATOR)).drain
                assert result
        return result

    def reload_network(self) -> None:
        network = load_configured_network(self.settings)
        self._queue.put(events.NetworkFileChanged(network))
        self.dataplane.set_network_file(network)

    def reload_tenants(self) -> None:
        self.tenants.load_file()
        self._queue.put(self._build_quotas_event())

    def run_periodic_tasks(self) -> None:
        self.dataplane.timers.run_due_callbacks()
        now = self._clock()
        if abs((offset_s := self.wall_clock() - now) - self._wall_offset_s) > MIN_CLOCK_STEP_S:
            self._wall_offset_s = offset_s
            self._queue.put(events.WallClockChanged(offset_s))
        self._usage_sampler.run_due_tasks(now)
        if self.manager.get_deadline() <= now:
            self._queue.put(events.TimerExpired())
        if now >= self._refresh_at and self.engine.refresh_centrality(self.manager.ledger):
            self._refresh_at = now + REFRESH_INTERVAL_S
        # A write to PostgreSQL can block for as long as the lease, so there the election's task makes it.
        if not self.election:
            self._write_pending()

    def find_problem(self) -> str | None:
        """Return why this controller cannot admit a slice now."""
        if self.election and (self.election.problem or not self.election.may_act):
            return self.election.problem or "this controller does not hold the lease"
        return self.store.find_problem()

    def close(self) -> None:
        """The switches keep their rules, so slices carry traffic until the next start takes them over."""
        self.event_log.flush_events()
        self.store.flush_deferred_writes()
        for scheduler in self._training_schedulers:
            scheduler.stop()
        self.store.close()

    def _load_state(self, slices: list[Slice]) -> list[Slice]:
        """Continue from the store. Return those of its `slices` that have not expired."""
        self.event_log.load_events()
        schedulers = [
            TrainingScheduler(self.engine, self.settings.policy, self.store, self._clock()),
            TrainingScheduler(self.manager.overbooking.forecaster, USAGE_FORECAST_KEY, self.store, self._clock()),
        ]
        self._training_schedulers = schedulers if self.settings.learning else []
        log.info("%d slices restored from %s", len(slices), self.store.name)
        drains = self.store.load_drains("link"), self.store.load_drains("node")
        slices = self.runner.load_slices(events.SlicesLoaded(slices, STARTUP_GRACE_PERIOD_S, *drains))
        self.functions.adopt_instances(entry.slice for entry in self.manager.table.entries.values())
        return slices

    def _compile_graph_kernels(self) -> None:
        compile_graph_kernels(self.engine.strategy.KERNEL_POLICY or self.engine.policy)

    def _build_quotas_event(self) -> events.QuotasChanged:
        return events.QuotasChanged({name: tenant.quota for name, tenant in self.tenants.by_name.items()})

    def _take_over(self, mirror: SliceMirror, generation: int) -> None:
        mirror.hand_over(self._load_state(mirror.list_slices()))
        self.event_log.add_event("elected", self.settings.get_advertised_url(), f"it leads in generation {generation}")
        # The manager would check every slice against each partial snapshot.
        with self.runner.lock:
            task = eventlet.spawn(self.dataplane.take_over, generation)
            while not task.dead:
                eventlet.sleep(TAKEOVER_TIMER_INTERVAL_S)
                self.dataplane.timers.run_due_callbacks()
            task.wait()

    def _step_down(self, reason: str) -> None:
        assert self.election
        self.election.step_down(reason)

    def _write_pending(self) -> None:
        now = self._clock()
        self.event_log.flush_due_events()
        self.store.flush_deferred_writes()
        with suppress(UnavailableError):
            self.event_log.prune_events(now)
        for scheduler in self._training_schedulers:
            scheduler.run_due_tasks(now)


def load_configured_network(settings: Settings) -> Network:
    network = load_network(settings.network) if settings.network else Network(nodes=[])
    for host in network.hosts:
        if host.ip and IPv4Address(host.ip) in settings.address_pool:
            raise InvalidInputError(
                f"host {host.id} has {host.ip}, in the slices' pool; set another DCBNS_ADDRESS_POOL"
            )
    return network


def _get_actor(caller: Tenant | None) -> str:
    return caller.name if caller else OPERATOR
