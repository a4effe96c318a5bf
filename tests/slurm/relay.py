"""Lets Slurm's commands on this machine reach the site, which has no interface outside its namespaces.

    relay.py NAMESPACE COUNT

It listens on COUNT free ports of this machine's loopback, and prints them. Each connection is passed on to
the same port on the loopback of the network namespace whose file is NAMESPACE.
"""

import contextlib
import ctypes
import os
import socket
import sys
import threading

CLONE_NEWNET = 0x40000000


def copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def pass_on(outer):
    with outer, contextlib.suppress(OSError), socket.create_connection(outer.getsockname()) as inner:
        answers = threading.Thread(target=copy, args=(inner, outer))
        answers.start()
        copy(outer, inner)
        answers.join()


def serve(listener):
    while True:
        threading.Thread(target=pass_on, args=(listener.accept()[0],)).start()


if __name__ == "__main__":
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[2]))]
    if ctypes.CDLL(None).setns(os.open(sys.argv[1], os.O_RDONLY), CLONE_NEWNET):
        sys.exit(f"relay.py: cannot enter {sys.argv[1]}")
    print(*(listener.getsockname()[1] for listener in listeners), flush=True)
    for listener in listeners:
        threading.Thread(target=serve, args=(listener,)).start()
    threading.Event().wait()
