"""Python loads this first in every OpenStack process. It refuses any address but loopback."""

import sys

LOOPBACK = {"127.0.0.1", "::1", "localhost"}
USES_ADDRESS = {"socket.bind", "socket.connect", "socket.sendto"}
LOOKS_UP_NAME = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}


def host_in(event, arguments):
    if event in LOOKS_UP_NAME:
        return arguments[0]
    # The address of a Unix socket is a path, not a tuple.
    if event in USES_ADDRESS and isinstance(arguments[1], tuple):
        return arguments[1][0]
    return "localhost"


def refuse_other_hosts(event, arguments):
    host = host_in(event, arguments)
    if host not in LOOPBACK:
        raise OSError(f"{host!r} is not loopback")


sys.addaudithook(refuse_other_hosts)
