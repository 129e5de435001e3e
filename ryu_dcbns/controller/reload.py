"""Loads the operator's files again while the controller runs. A file that is invalid changes nothing."""

import logging

from ryu_dcbns.controller.service import Controller
from ryu_dcbns.model.errors import DcbnsError
from ryu_dcbns.model.tenant import OPERATOR

log = logging.getLogger(__name__)


def reload_files(controller: Controller) -> None:
    settings = controller.settings
    for path, reload_file in (
        (settings.network, controller.reload_network),
        (settings.tenants, controller.reload_tenants),
        (settings.functions, controller.functions.reload_catalog),
    ):
        if not path:
            continue
        try:
            reload_file()
            kind, message = "reloaded", "the file is in effect"
        except DcbnsError as error:
            kind, message = "reload_failed", f"{error}; the previous version stays in effect"
        if controller.election and controller.election.role != "leader":
            log.info("%s %s: %s", path, kind, message)
        else:
            controller.event_log.add_event(kind, path, message, None, OPERATOR)
