"""Made-up reports for the tests of what reads them."""

import random

from xbench.schema.case import Case
from xbench.schema.report import Device, Report, Run
from xbench.schema.result import Check, OutputError, Result, Timing
from xbench.stats.intervals import median_interval
from xbench.stats.verdicts import speedup

DEVICES = {
    "gpu": Device(name="NVIDIA H200", vendor="nvidia", host="one", software={"torch": "2.11"}),
    "twin": Device(name="NVIDIA H200", vendor="nvidia", host="two"),
    "amd": Device(name="AMD Instinct MI300X", vendor="amd", host="three"),
    "cpu": Device(name="Intel(R) Xeon(R) Platinum 8375C CPU @ 2.90GHz", vendor="cpu", host="one"),
}


def case(*shape, op="rmsnorm", dtype="bfloat16", **params):
    defaults = {"eps": 1e-6, "residual": False, "quant": "none"} if "norm" in op else {"axis": -1}
    return Case(op=op, shape=shape or (2, 4096, 3072), dtype=dtype, params=defaults | params)


def steady(median_us, error_us=None):
    """Six rounds with exactly that median and interval."""
    error_us = median_us * 0.003 if error_us is None else error_us
    return [median_us + error_us * step for step in (-1, 0.5, 0, 1, -0.5, 0)]


def timed(backend, samples_us, on=None, *, against=None, device="gpu", run="r", **fields):
    """A row from its rounds, or its median. `against` is the baseline's row, or `self`."""
    samples_us = samples_us if isinstance(samples_us, list) else steady(samples_us)
    on = on or case()
    interval = median_interval(samples_us)
    timer = {name: fields.pop(name) for name in list(fields) if name in Timing.model_fields}
    timing = Timing(
        median_us=interval.median,
        ci_low_us=interval.low,
        ci_high_us=interval.high,
        confidence=interval.confidence,
        samples_us=samples_us,
        **{"method": "graph", "cache": "cold"} | timer,
    )
    if against == "self":
        fields["speedup"] = speedup(backend, samples_us, samples_us)
    elif against:
        fields["speedup"] = speedup(against.backend, against.timing.samples_us, samples_us)
    moved = 4 * on.elements
    measured = {
        "timing": timing,
        "bytes": moved,
        "gb_per_s": moved / timing.median_us / 1e3,
        "ceiling_share": timing.copy_us and timing.copy_us / timing.median_us,
    }
    return untimed(backend, "ok", None, on, device=device, run=run).model_copy(
        update=measured | fields
    )


def untimed(backend, status, reason=None, on=None, *, device=None, run="r", **fields):
    if status == "ok":
        fields.setdefault("check", Check(outputs={"y": OutputError(worst_share=0.5)}))
    return Result(
        run=run,
        case=on or case(),
        backend=backend,
        device=device,
        status=status,
        reason=reason,
        **fields,
    )


def report(*results, complete=True, **settings):
    runs = {
        key: Run(
            xbench_version="0.1.0",
            created=f"2026-01-{day:02}T00:00:00Z",
            settings=settings,
            complete=complete,
        )
        for day, key in enumerate(dict.fromkeys(result.run for result in results), 1)
    }
    used = {result.device for result in results}
    devices = {key: device.model_copy(deep=True) for key, device in DEVICES.items() if key in used}
    return Report(runs=runs, devices=devices, results=list(results))


def varied():
    """Two ops on two devices, with every status, mark and kind of note."""
    rng = random.Random(0)
    cases = [
        case(rows, 4096, residual=residual)
        for residual in (False, True)
        for rows in (16, 256, 2048, 16384)
    ]
    cases += [case(rows, 656, op="softmax", dtype="float16", axis=0) for rows in (512, 32768)]
    results = []
    for on in cases:
        for device, gb_per_s, ours in (("gpu", 4000, "cuda_native"), ("amd", 3500, "hip_native")):
            copy_us = 1.3 + 4 * on.elements / gb_per_s / 1e3
            shared = {"device": device, "copy_us": copy_us, "empty_us": 0.6}

            def rounds(factor, noise=0.004, copy_us=copy_us):
                return [round(copy_us * factor * rng.gauss(1, noise), 3) for _ in range(9)]

            base = timed("torch", rounds(1.3), on, against="self", wall_us=11.0, **shared)
            results += [
                base,
                timed(ours, rounds(rng.uniform(1.02, 1.2)), on, against=base, **shared),
            ]
            if device == "amd":
                continue
            if on.op == "softmax":
                results.append(untimed("liger", "unsupported", "It has only the last axis.", on))
                reason = f"y[3, {on.shape[0]}] is 0, but 0.0012 was expected."
                results.append(untimed("mine.py:norm", "wrong", reason, on, device=device))
            else:
                noisy = {"warnings": ["Noisy rounds: raise --max-time."], **shared}
                results.append(timed("liger", rounds(1.32, 0.03), on, against=base, **noisy))
                own = {"status": "unchecked", "reason": "It gives no outputs.", "method": "regex"}
                results.append(
                    timed("mine.py:norm", rounds(1.9), on, against=base, **own, **shared)
                )
        results.append(untimed("ascendc", "unavailable", "No CANN toolkit.", on))
    return report(*results, cache="cold", seed=0, baseline="torch")


def sweep(times_us):
    """By backend, each case's time or status, or None for no row. The first is the baseline."""
    rows = []
    for size, column in enumerate(zip(*times_us.values(), strict=True), 1):
        on, base = case(size, 64), None
        for place, (backend, time_us) in enumerate(zip(times_us, column, strict=True)):
            if isinstance(time_us, str):
                rows.append(untimed(backend, time_us, "Because.", on, device="gpu"))
            elif time_us:
                rows.append(
                    timed(backend, time_us, on, against=base if place else "self", copy_us=1)
                )
                base = base if place else rows[-1]
    return report(*rows)


def scattered(seed):
    """A sweep with random gaps, failures, ties, noise, devices, runs and impossible times."""
    rng = random.Random(seed)
    devices = rng.choice([["gpu"], ["gpu"], ["gpu", "amd"]])
    counted, rows = rng.random() < 0.3, []
    gaps = {f"b{n}": rng.choice([0, 0, 0.3, 0.8]) for n in range(rng.randint(1, 7))}
    for size in range(rng.choice([1, 3, 8])):
        on, calls = case(size + 1, 64), rng.randint(1, 50) if counted else None
        for device in devices:
            for backend, chance in gaps.items():
                where = {"device": device, "run": "later" if backend == "b3" else "r"}
                if rng.random() < chance:
                    status = rng.choice(["unsupported"] * 8 + ["wrong", "timeout"])
                    rows.append(untimed(backend, status, "Because.", on, **where))
                    continue
                centre, noise = (
                    rng.choice([0.5, 2, 2, 2, 2, 3, 9]),
                    rng.choice([0.001, 0.001, 0.15]),
                )
                rounds = [centre * rng.gauss(1, noise) for _ in range(rng.choice([7, 12, 30]))]
                where["cache"] = "hot" if backend == "b5" else "cold"
                rows.append(timed(backend, rounds, on, copy_us=1, count=calls, **where))
    return report(*rows)
