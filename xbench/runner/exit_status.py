"""What a run's rows mean for the process's exit status."""

from xbench.schema.report import Report

RIGHT, WRONG, BAD_USAGE, COULD_NOT_RUN, INTERRUPTED = 0, 1, 2, 3, 130


def exit_status(report: Report, strict: bool) -> int:
    statuses = {result.status for result in report.results}
    if statuses & {"wrong", "failed", "timeout"}:
        return WRONG
    ran, skipped = statuses & {"ok", "unchecked"}, statuses & {"unsupported", "unavailable"}
    return COULD_NOT_RUN if not ran or (strict and skipped) else RIGHT
