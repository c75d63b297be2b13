"""What a worker does with a Plan, in its own process or in the caller's."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from xbench.backends.base import Backend, Context
from xbench.backends.registry import backend_of, load_plugin, named_backends
from xbench.backends.user.plugin import BrokenPlugin
from xbench.errors import TooLarge, Unavailable, UsageError
from xbench.measure import advice
from xbench.measure.ceilings.product import measure_products
from xbench.measure.devices.base import LiveDevice
from xbench.measure.devices.pool import KIND_OF_VENDOR
from xbench.ops.interface import InputSet, OpCase
from xbench.ops.registry import find_op
from xbench.protocol.events import CaseFinished, DeviceOpened, Listener, Ready
from xbench.protocol.plan import NOT_RUN, Entry, Outcome, Plan, Settings
from xbench.schema.result import FAILING, Result
from xbench.worker.blame import BackendSlot, Blame
from xbench.worker.case_run import CaseRun, needed_bytes
from xbench.worker.explaining import explain_rows
from xbench.worker.fuzzer import Fuzzer
from xbench.worker.isolation.fork_server import ForkServer
from xbench.worker.isolation.proxy import IsolatedBackend
from xbench.worker.isolation.rows import RowProcesses
from xbench.worker.problems import run_problems
from xbench.worker.process_state import measuring, new_context


def run_plan(
    plan: Plan,
    emit: Listener,
    scratch: list[Path],
    server: ForkServer,
    given: Mapping[str, Backend] | None = None,
) -> None:
    """`given` has, by label, backends passed as Python objects, which have no spec.

    Raises UsageError, OpError or DeviceFault.
    """
    for file in plan.op_files:
        find_op(file)
    context = new_context(plan.settings, scratch, plan.host)

    def run(part: Plan, listener: Listener) -> None:
        with closing(context):
            _run_cases(part, listener, context, server, given or {})

    with measuring(context.settings):
        if plan.problems:
            run_problems(plan, emit, context, run)
        else:
            run(plan, emit)


def _run_cases(
    plan: Plan, emit: Listener, context: Context, server: ForkServer, given: Mapping[str, Backend]
) -> None:
    blame = Blame(emit)
    context.announce_build = blame.announce_build
    configured = {entry.label for entry in plan.configured}
    entries = plan.entries or [
        *(Entry(label=n, spec=n) for n in named_backends() if n not in configured),
        *plan.configured,
    ]
    loadable = [entry for entry in entries if entry.label not in {*plan.excluded, *given}]
    with RowProcesses(loadable, plan, context, server) as processes:
        op_cases = []
        for case in plan.cases:
            op = find_op(case.op)
            with blame.op(case):
                op_cases.append(op.for_case(case))
        # The fuzzer leaves out any case that it chose itself and that does not fit.
        must_fit = op_cases if plan.fuzzing is None or plan.fuzzing.own_shapes else []
        # A rough check comes before the builds, so that a case far too large fails at once.
        with suppress(Unavailable):
            if must_fit:
                both = context.devices.of("cpu"), context.devices.chosen(*KIND_OF_VENDOR)
                _check_fits(must_fit, max(both, key=lambda d: d.free_bytes()), 1, plan.settings)
        slots = _load(entries, plan, context, blame, given, processes)
        first_group = processes.groups(slots, None)[0]
        devices = Counter(s.device for s in first_group if s.device and s.outcome is None)
        for device, backends in devices.items() if must_fit else ():
            _check_fits(must_fit, device, backends, plan.settings)
        for device in dict.fromkeys(slot.device for slot in slots if slot.device):
            if plan.settings.timed:
                measure_products(device, op_cases, plan.settings.precision)
            emit(DeviceOpened(id=device.id, device=device.record))
        left_out = {slot.entry.label: slot.outcome for slot in slots if slot.outcome is not None}
        emit(Ready(entries=[slot.entry for slot in slots], left_out=left_out))

        fuzzer = Fuzzer(plan.fuzzing, plan.run, context, blame) if plan.fuzzing else None
        crashed = plan.crashed
        for op_case in op_cases:
            own = [replace(s, outcome=crashed.get(s.entry.label, s.outcome)) for s in slots]
            if fuzzer is None:
                first = InputSet(op_case, plan.settings.seed)
                finished = _compare(first, own, plan, context, blame, processes)
            else:
                finished = CaseFinished(results=[])
                for group in processes.groups(own, None):
                    processes.run_only([s.entry.label for s in group if s.outcome is None])
                    fuzzer.run(op_case, group, finished)
                died = {*crashed, *processes.take_deaths()}
                finished.excluded.update(_exclude(slots, finished.results, died))
            processes.note_failures(finished.results)
            emit(finished)
            crashed = {}
            for device in {slot.device for slot in slots if slot.device}:
                device.release()


def _compare(
    first: InputSet,
    slots: list[BackendSlot],
    plan: Plan,
    context: Context,
    blame: Blame,
    processes: RowProcesses,
) -> CaseFinished:
    """With too many rows to hold at once, each group shares its rounds with the baseline."""
    labels = [slot.entry.label for slot in slots]
    groups = processes.groups(slots, plan.settings.baseline or next(iter(labels), None))
    results: dict[str, Result] = {}
    for group in groups:
        processes.run_only([slot.entry.label for slot in group if slot.outcome is None])
        found = (case_run := CaseRun(first, context, blame)).run(plan.run, group)
        first_calls_s = case_run.first_calls_s
        del case_run
        if plan.settings.explain:
            explain_rows(found, group, first, first_calls_s, context, blame, processes.another)
        for result in found:
            if len(groups) > 1 and result.timing is not None:
                result.warnings.append(advice.in_groups(processes.limit))
            if result.backend not in results or result.status in FAILING:
                results[result.backend] = result
    return CaseFinished(results=[results[label] for label in labels])


def _exclude(
    slots: list[BackendSlot], results: list[Result], crashed: set[str]
) -> dict[str, Outcome]:
    """A crash or a hang takes seconds, so `xbench check` allows each backend only one."""
    excluded = {
        row.backend: Outcome(status=row.status, reason=NOT_RUN, device=row.device)
        for row in results
        if row.status == "timeout" or (row.backend in crashed and row.status in FAILING)
    }
    for slot in slots:
        if slot.outcome is None and slot.entry.label in excluded:
            slot.backend, slot.outcome = None, excluded[slot.entry.label]
    return {slot.entry.label: slot.outcome for slot in slots if slot.outcome and not slot.backend}


def _load(
    entries: Sequence[Entry],
    plan: Plan,
    context: Context,
    blame: Blame,
    given: Mapping[str, Backend],
    processes: RowProcesses,
) -> list[BackendSlot]:
    slots: list[BackendSlot] = []
    for entry in entries:
        if (variant := _like_a_loaded_variant(entry, slots, processes)) is not None:
            slots.append(variant)
            continue
        slot, broken = BackendSlot(entry, outcome=plan.excluded.get(entry.label)), False
        if slot.outcome is None:
            with blame.backend(slot, loading=True):
                try:
                    backend = given.get(entry.label) or _isolated(entry, processes, blame)
                    _open(slot, backend, plan, context)
                except BrokenPlugin:
                    broken = True
                    raise
        absent = slot.outcome is not None and slot.outcome.status == "unavailable"
        if plan.entries or broken or not absent:
            slots.append(slot)
    return slots


def _like_a_loaded_variant(
    entry: Entry, slots: Sequence[BackendSlot], processes: RowProcesses
) -> BackendSlot | None:
    """A row of a later group need not start its process now, only to load the same file."""
    process = processes.by_label.get(entry.label)
    for slot in slots if process is not None and not process.running else ():
        same = slot.entry.spec == entry.spec and slot.outcome is None
        if same and isinstance(slot.backend, IsolatedBackend):
            backend = slot.backend.model_copy(update={"process": process, "habits_by_case": {}})
            return BackendSlot(entry, backend, slot.device)
    return None


def _isolated(entry: Entry, processes: RowProcesses, blame: Blame) -> Backend | None:
    if (process := processes.by_label.get(entry.label)) is None:
        return None
    processes.start_from(entry.label)
    if (cause := process.call("cannot_open_device")) is None:
        return IsolatedBackend(process=process, **process.call("load"))
    # A GPU in exclusive mode admits only one process.
    processes.by_label.pop(entry.label).stop()
    blame.notify(advice.not_isolated(entry.label, cause))
    return None


def _open(slot: BackendSlot, given: Backend | None, plan: Plan, context: Context) -> None:
    try:
        backend = slot.backend = given or load_plugin(backend_of(slot.entry))
    except UsageError as error:
        raise Unavailable(str(error)) from None
    if not plan.cases:
        backend.require(context)
        return
    if not plan.entries and not _wanted(backend, plan):
        raise Unavailable("It runs other ops, or on another kind of device.")
    slot.device = backend.device(context)
    slot.device.record.software.update(backend.software(context))


def _wanted(backend: Backend, plan: Plan) -> bool:
    kinds, device = {KIND_OF_VENDOR.get(vendor) for vendor in backend.vendors}, plan.settings.device
    has_op = any(backend.has_op(name) for name in {case.op for case in plan.cases})
    return has_op and (device is None or device.partition(":")[0] in kinds)


def _check_fits(
    op_cases: Sequence[OpCase], device: LiveDevice, backends: int, settings: Settings
) -> None:
    needs = {each.case: needed_bytes(each, backends, settings.timed) for each in op_cases}
    case = max(needs, key=needs.__getitem__)
    if needs[case] > (free := device.free_bytes()):
        fewer = ", or fewer backends" if backends > 1 else ""
        smaller = "Shrink it with --size" if find_op(case.op).is_problem else "Use a smaller shape"
        raise TooLarge(
            case,
            f"{case} is too large for memory: it needs about {needs[case] / 1e9:,.1f} GB, and "
            f"{device.record.name} has {free / 1e9:,.1f} GB free. {smaller}{fewer}.",
        )
