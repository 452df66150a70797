"""`fork_client.py SOCKET SCRIPT ARGUMENT...` has `fork_server.py` run a script, in this process's place."""

import json
import os
import socket
import sys

if __name__ == "__main__":
    server = socket.socket(socket.AF_UNIX)
    server.connect(sys.argv[1])
    socket.send_fds(server, [b"."], [0, 1, 2])
    call = {"arguments": sys.argv[2:], "folder": os.getcwd(), "environment": dict(os.environ)}
    server.sendall(json.dumps(call).encode() + b"\n")
    if (status := int(server.recv(8) or 1)) < 0:
        os.kill(os.getpid(), -status)
    sys.exit(status)
