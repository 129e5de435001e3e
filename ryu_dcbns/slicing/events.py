"""The inputs of `SliceManager`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ryu_dcbns.agent.engine import Decision
from ryu_dcbns.model.health import Health
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SliceChange, SliceRequest
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.tenant import Quota
from ryu_dcbns.model.usage import Usage
from ryu_dcbns.model.view import NetworkSnapshot


@dataclass(eq=False, slots=True)
class CreateSlices:
    """Admit all of `requests` or none."""

    requests: Sequence[SliceRequest]
    dry_run: bool = False
    # Whether a rejection says what would fit, which takes many more searches.
    diagnose: bool = True
    # For one request: the decision, if the driver made it itself from `SliceManager.build_offer`.
    decision: Decision | None = None
    actor: str | None = None


@dataclass(eq=False, slots=True)
class UpdateSlice:
    slice_id: str
    change: SliceChange
    actor: str | None = None


@dataclass(eq=False, slots=True)
class DeleteSlice:
    slice_id: str
    actor: str | None = None


@dataclass(eq=False, slots=True)
class SetDrained:
    """Its reply has a `DrainResult`, and follows the moves that it causes."""

    kind: Literal["link", "node"]
    id: str
    is_drained: bool
    dry_run: bool = False
    actor: str | None = None


@dataclass(eq=False, slots=True)
class ExpireSlice:
    """The manager's own command. It has no reply."""

    slice_id: str


@dataclass(slots=True)
class SlicesLoaded:
    """The stored slices. Until `grace_period_s` has passed, their switches may still be reconnecting."""

    slices: Sequence[Slice]
    grace_period_s: float
    drained_links: Collection[str] = ()
    drained_nodes: Collection[str] = ()


@dataclass(slots=True)
class NetworkFileChanged:
    network: Network


@dataclass(slots=True)
class QuotasChanged:
    """By tenant. A slice that is above a new quota keeps running."""

    quotas: Mapping[str, Quota]


@dataclass(slots=True)
class FunctionsChanged:
    """The nodes on which a function can run, or `None` for all."""

    nodes: frozenset[str] | None


@dataclass(slots=True)
class FunctionFaultReported:
    """`evidence` is `None` once all of the slice's functions run again."""

    slice_id: str
    evidence: str | None


@dataclass(slots=True)
class UsageMeasured:
    """One measurement interval of the statistical slices, by id."""

    usages: Mapping[str, Usage]


@dataclass(slots=True)
class NetworkChanged:
    snapshot: NetworkSnapshot


@dataclass(slots=True)
class HealthReported:
    slice_id: str
    health: Health


@dataclass(slots=True)
class TransactionCompleted:
    """`results` has each update's committed version, with its allocation. After an `error` it is empty."""

    transaction_id: int
    results: Sequence[Slice | None]
    error: Exception | None = None


@dataclass(slots=True)
class WallClockChanged:
    """Unix time is now the manager's monotonic time plus `offset_s`."""

    offset_s: float


@dataclass(slots=True)
class TimerExpired:
    """The time has reached `SliceManager.get_deadline()`."""


type Command = CreateSlices | UpdateSlice | DeleteSlice | ExpireSlice | SetDrained
type Report = HealthReported | FunctionFaultReported | UsageMeasured
type SettingsChanged = NetworkFileChanged | QuotasChanged | FunctionsChanged
type Event = (
    Command
    | Report
    | SettingsChanged
    | SlicesLoaded
    | NetworkChanged
    | TransactionCompleted
    | WallClockChanged
    | TimerExpired
)
