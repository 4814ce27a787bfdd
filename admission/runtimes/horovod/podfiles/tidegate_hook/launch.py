"""Edits `horovodrun`'s parsed arguments: discovery, slots, start barrier, bounds and interface."""

import importlib
import os
import time
from pathlib import Path
from typing import Any, Optional, Set

from .discovery import Discovery
from .driver import steer
from .listing import Listing, read_listing
from .roster import Roster
from .session import Session, log, notice_file

FILES = Path(os.path.abspath(__file__)).parent.parent


def adapt(launch: Any) -> None:
    run = launch._run

    def run_with_tidegate(args: Any) -> Any:
        if not launch._is_elastic(args) and not os.environ.get("TIDEGATE_MAKE_ELASTIC"):
            log("this horovodrun call has neither --min-np nor --host-discovery-script, and runs as written")
            return run(args)
        roster = _take_over(launch, args)
        try:
            return run(args)
        finally:
            roster.close()

    launch._run = run_with_tidegate


def _take_over(launch: Any, args: Any) -> Roster:
    listing = _first_listing()
    settings = {
        "host_discovery_script": str(FILES / "hosts"),
        "slots": listing.slots,
        "nics": _interfaces(args.nics),
        # A failed host comes back under a new name, once ssh to it works.
        "cooldown_range": None,
        # The host list enforces the maximum, so that it can be raised while the job runs.
        **dict.fromkeys(("max_np", "max_num_proc")),
        **dict.fromkeys(("np", "num_proc", "min_np", "min_num_proc"), listing.min_np),
    }
    for name, value in settings.items():
        if hasattr(args, name):  # the names differ between Horovod's versions
            setattr(args, name, value)

    # Horovod copies this environment to the workers, which have no hook.
    path = [entry for entry in os.environ.pop("PYTHONPATH", "").split(":") if entry != str(FILES)]
    if (FILES / "lib").is_dir():
        path = [*filter(None, path), str(FILES / "lib")]
    if any(path):
        os.environ["PYTHONPATH"] = ":".join(path)
    if notice_file():
        open(notice_file(), "w").close()  # This container's last run may have had the notice.

    ssh = ["ssh", "-o", "PasswordAuthentication=no", "-o", "StrictHostKeyChecking=no"]
    # Without these, a rank on a node that has vanished is never seen to fail, and the others wait for ever.
    ssh += ["-o", "ConnectTimeout=20", "-o", "ServerAliveInterval=5", "-o", "ServerAliveCountMax=6"]
    if args.ssh_port:
        ssh += ["-p", str(args.ssh_port)]
    if getattr(args, "ssh_identity_file", None):
        ssh += ["-i", os.path.expanduser(args.ssh_identity_file)]

    roster = Roster(lambda host: Session(host, ssh).open(str(FILES / "hold.sh")))
    state = "/dev/shm/tidegate-" + (FILES / "uid").read_text().strip()
    discovery = Discovery(roster, FILES / "hosts", Path(state + ".complaint"))
    steer(launch, importlib.import_module("horovod.runner.gloo_run"), discovery)
    Path(state + ".hooked").touch()
    log(f"training starts at {listing.min_np} processes or more, {listing.slots} to a worker")
    return roster


def _first_listing() -> Listing:
    listing = read_listing(FILES / "hosts")
    if listing is None:
        log("waiting for the controller's host list")
    while listing is None:
        time.sleep(0.5)
        listing = read_listing(FILES / "hosts")
    return listing


def _interfaces(given: Any) -> Optional[Set[str]]:
    """The user's choice, else the interface that holds the pod's IP. Old versions leave the flag unsplit."""
    if given:
        return set(given.split(",") if isinstance(given, str) else given)
    interfaces = importlib.import_module("psutil").net_if_addrs()
    ip = os.environ.get("TIDEGATE_POD_IP")
    return {name for name, addresses in interfaces.items() if any(a.address == ip for a in addresses)} or None
