"""Runs an OpenStack program: `launch.py MODULE ARGUMENT...`, or `launch.py --serve PORT MODULE` for a WSGI module."""

import eventlet

eventlet.monkey_patch()

import gc
import importlib
import sys
import threading
import time
import types

import eventlet.wsgi
from oslo_messaging._drivers import amqpdriver
from oslo_utils import netutils

# oslo would learn this machine's address by pointing a socket at an outside one.
netutils.get_my_ipv4 = lambda: "127.0.0.1"
netutils.get_my_ipv6 = lambda: "::1"

# It would also look for the reply to an RPC call only twice a second, and one attach makes dozens of calls.
amqpdriver.time = types.SimpleNamespace(sleep=lambda seconds: time.sleep(min(seconds, 0.01)))

# Much of a start is otherwise spent collecting garbage among modules that never go away.
gc.set_threshold(50_000, 20, 100)


def one_at_a_time(application):
    lock = threading.Lock()

    def serve(environ, start_response):
        with lock:
            return application(environ, start_response)

    return serve


if sys.argv[1] == "--serve":
    _, _, port, module = sys.argv
    del sys.argv[1:]
    application = importlib.import_module(module).application
    # Keystone keeps a request's token on its middleware, where a concurrent request would replace it.
    if module.startswith("keystone."):
        application = one_at_a_time(application)
    eventlet.wsgi.server(eventlet.listen(("127.0.0.1", int(port)), reuse_port=False), application)
else:
    sys.exit(importlib.import_module(sys.argv.pop(1)).main())
