"""Links the supervisors of a run's ranks to that of rank 0, and chooses the network that the ranks use."""

import contextlib
import ipaddress
import os
import socket
import time
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import psutil

from bench.config.process_layout import ProcessLayout
from bench.errors import InputError, WorkError
from bench.launch.links import Link
from bench.launch.meeting_point import LOOPBACK, MeetingPoint, meeting_point
from bench.processes import import_without_gc
from bench.results.log import silence_torch

ARRIVAL_SECONDS = 600  # nodes may be started by hand, or import from a slow disk
GREETING_SECONDS = 2
RETRY_SECONDS = 0.1
SILENCE_SECONDS = 30  # after which a host counts as cut off


@dataclass(frozen=True)
class Rendezvous:
    """What a rank needs to join its process group."""

    address: str  # of torch's store
    port: int
    interface: str | None  # this host's, on the network that leads there
    listener: int | None = None  # for rank 0: the descriptor of the store's socket, which is already bound


@dataclass
class Meeting:
    rendezvous: Rendezvous
    links: list[Link] = field(default_factory=list)  # to all other supervisors, or to that of rank 0


def meet(first: ProcessLayout, count: int, stack: contextlib.ExitStack) -> Meeting:
    """Waits for the other supervisors. This one has `count` ranks from `first` on. `stack` closes it all."""
    if count == first.size:
        store = stack.enter_context(_listen(LOOPBACK, [0]))
        return Meeting(Rendezvous(LOOPBACK, store.getsockname()[1], _interface(LOOPBACK), store.fileno()))
    point, deadline = meeting_point(first), time.monotonic() + ARRIVAL_SECONDS
    if first.leads:
        return _host(point, first.size, count, deadline, stack)
    return _join(point, first, count, deadline, stack)


def _host(
    point: MeetingPoint, size: int, count: int, deadline: float, stack: contextlib.ExitStack
) -> Meeting:
    agent = _torchrun_store(point)
    links: list[Link] = []
    addresses, missing = [], set(range(count, size))
    with _listen(point.address, [0] if agent else point.ports) as door:
        if agent:
            agent.set("port", str(door.getsockname()[1]))
        while missing:
            door.settimeout(max(deadline - time.monotonic(), RETRY_SECONDS))
            try:
                stream, _ = door.accept()
            except TimeoutError:
                raise WorkError(
                    f"{_name(sorted(missing))} did not reach {point.address} in {ARRIVAL_SECONDS} s. "
                    "Start every node, and set MASTER_ADDR to an address of the first that all can reach."
                ) from None
            address, link = _own_address(stream), Link.over(stream, SILENCE_SECONDS)
            link.send({"meeting": point.name})
            guest = link.receive(GREETING_SECONDS) or {}
            if not guest.get("ranks"):  # a stranger, or a supervisor that gave up and will come again
                link.close()
                continue
            stack.callback(link.close)
            link.peer = f"{_name(guest['ranks'])} on {guest['host']}"
            if guest["size"] != size or not missing.issuperset(guest["ranks"]):
                refusal = (
                    f"{link.peer} does not fit among {size} ranks. "
                    "Give every node the same devices and nodes, and a NODE_RANK of its own."
                )
                for each in [*links, link]:
                    each.send({"refusal": refusal})
                raise InputError(refusal)
            missing -= set(guest["ranks"])
            links.append(link)
            addresses.append(address)
    address = min(addresses, key=_is_loopback)  # the one at which other hosts see this one
    store = stack.enter_context(_listen(point.address, [0]))
    for link in links:
        link.send({"address": address, "port": store.getsockname()[1]})
    return Meeting(Rendezvous(address, store.getsockname()[1], _interface(address), store.fileno()), links)


def _join(
    point: MeetingPoint, first: ProcessLayout, count: int, deadline: float, stack: contextlib.ExitStack
) -> Meeting:
    agent, ranks, ports = _torchrun_store(point), list(range(first.rank, first.rank + count)), point.ports
    while time.monotonic() < deadline:
        if agent:  # it may still hold the port of an earlier run
            ports = [int(agent.get("port"))] if agent.check(["port"]) else []
        for port in ports:
            if not (stream := _connect(point.address, port)):
                continue
            own, leader = _own_address(stream), stream.getpeername()[0]
            # Rank 0 gives up on a silent host first, so that it is the one to record the cause.
            link = Link.over(stream, SILENCE_SECONDS * 3 // 2)
            if link.receive(GREETING_SECONDS) == {"meeting": point.name}:
                link.send({"ranks": ranks, "size": first.size, "host": socket.gethostname()})
                if welcome := link.receive(max(deadline - time.monotonic(), 0)):
                    stack.callback(link.close)
                    if "refusal" in welcome:
                        raise InputError(welcome["refusal"])
                    link.peer = f"rank 0 at {point.address}"
                    # A host's own name may resolve to loopback, where the other hosts cannot follow.
                    interface = _interface(welcome["address"] if _is_loopback(own) else own)
                    return Meeting(Rendezvous(leader, welcome["port"], interface), [link])
            link.close()
        time.sleep(RETRY_SECONDS)
    raise WorkError(
        f"Rank 0 did not answer at {point.address}, port {point.ports[0]}, in {ARRIVAL_SECONDS} s. "
        "Set MASTER_ADDR to an address of its node that all can reach."
    )


def _torchrun_store(point: MeetingPoint) -> Any:
    """Returns the store with which torchrun occupies MASTER_PORT, if it does. It can tell of another port."""
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        return None
    silence_torch()
    dist = import_without_gc("torch.distributed")
    store = dist.TCPStore(point.address, point.ports[0], timeout=timedelta(seconds=ARRIVAL_SECONDS))
    return dist.PrefixStore("adabench", store)


def _listen(address: str, ports: list[int]) -> socket.socket:
    """Listens on the first free port: on loopback if `address` is that, and otherwise on all interfaces."""
    for port in ports:
        with contextlib.suppress(OSError):
            if _is_loopback(address):
                family = socket.AF_INET6 if ":" in address else socket.AF_INET
                return socket.create_server((address, port), family=family)
            if socket.has_dualstack_ipv6():
                return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
            return socket.create_server(("", port))
    raise WorkError(f"Port {ports[0]} on {socket.gethostname()} is in use. Set MASTER_PORT to a free one.")


def _connect(address: str, port: int) -> socket.socket | None:
    try:
        return socket.create_connection((address, port), GREETING_SECONDS)
    except OSError as error:
        if error.errno == socket.EAI_NONAME:
            raise InputError(
                f"The name {address} does not resolve on {socket.gethostname()}. "
                "Set MASTER_ADDR to the IP address of the first node."
            ) from None
        return None


def _own_address(stream: socket.socket) -> str:
    return stream.getsockname()[0].removeprefix("::ffff:")


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def _interface(address: str) -> str | None:
    """Returns the name of the interface that has one of this host's addresses."""
    wanted = LOOPBACK if _is_loopback(address) else address
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, own in interfaces if wanted in (each.address for each in own)), None)


def _name(ranks: list[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"
