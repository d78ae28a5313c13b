"""The trace and task of the running handler, on log records.

The attributes are prefixed, since `logging` refuses an `extra=` that repeats a name such as `task_id`.
"""

import logging
from typing import Any

from reach_fabric.fabric.host.branches import current_activity


def add_log_ids(record: logging.LogRecord) -> bool:
    """A logging filter that sets `reach_trace_id` and `reach_task_id`, which are empty outside a handler."""
    activity = current_activity.get()
    if activity or not hasattr(record, "reach_task_id"):
        record.reach_trace_id, record.reach_task_id = activity.log_ids() if activity else ("", "")
    return True


class _WithIds(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        line, ids = super().formatMessage(record), vars(record)
        if ids.get("reach_task_id"):
            return f"{line} [trace={ids['reach_trace_id']} task={ids['reach_task_id']}]"
        return line


def _has_default_format(handler: logging.Handler) -> bool:
    formatter = handler.formatter
    return type(formatter) is logging.Formatter and formatter._fmt == logging.BASIC_FORMAT


def log_with_ids() -> None:
    """For an actor's process: every record gets the ids, and output whose format no one chose shows them.

    It adds no handler and sets no level, so an agent's own set-up works as in any other process.
    """
    make_record = logging.getLogRecordFactory()

    def make_record_with_ids(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        add_log_ids(record)
        # `basicConfig` can run at any time, since `logging.warning` and its like call it.
        for handler in filter(_has_default_format, logging.root.handlers):
            handler.setFormatter(_WithIds(logging.BASIC_FORMAT))
        return record

    logging.setLogRecordFactory(make_record_with_ids)
    if logging.lastResort:
        logging.lastResort.setFormatter(_WithIds())
