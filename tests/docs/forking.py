"""`forking.py SOCKET` imports torch and waits. `forking.py SOCKET ARGUMENTS` is then as
`python ARGUMENTS`, in a fork of it, with the caller's folder, variables and streams."""

import contextlib
import json
import os
import runpy
import signal
import socket
import sys
import threading
from pathlib import Path


def ask(address, arguments):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
        link.connect(address)
        request = json.dumps([arguments, str(Path.cwd()), dict(os.environ)])
        socket.send_fds(link, [request.encode()], [0, 1, 2])
        sys.exit(int(link.recv(16)))


def serve(address):
    """Returns only in a fork, with its request."""
    import torch._dynamo  # noqa: F401

    import torchrl_ext.training  # noqa: F401

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(address)
        server.listen()
        while link := server.accept()[0]:
            if not os.fork():
                break
            link.close()
    request, streams, *_ = socket.recv_fds(link, 1 << 17, 3)
    if program := os.fork():
        watch(program, link)
    link.close()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    return json.loads(request)


def watch(program, link):
    def end_with_caller():
        link.recv(1)
        with contextlib.suppress(ProcessLookupError):
            os.kill(program, signal.SIGTERM)

    threading.Thread(target=end_with_caller, daemon=True).start()
    try:
        link.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(program, 0)[1]))
    finally:
        os._exit(0)


def become(arguments, folder, variables):
    os.chdir(folder)
    os.environ.update(variables)
    sys.argv, is_code = arguments, arguments[0] == "-c"
    first = "" if is_code else str(Path(arguments[0]).resolve().parent)
    sys.path[:1] = [first, *map(os.path.abspath, variables["PYTHONPATH"].split(":"))]
    if is_code:
        exec(arguments[1], {"__name__": "__main__"})
    else:
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    if sys.argv[2:]:
        ask(sys.argv[1], sys.argv[2:])
    become(*serve(sys.argv[1]))
