"""`fork_client.py SOCKET SCRIPT ARGUMENT...` has `fork_server.py` run a script, in this process's place.

It starts a thousand times, and importing `socket` and `json` would double the time that this takes.
"""

import _socket
import marshal
import os
import sys

if __name__ == "__main__":
    server = _socket.socket(_socket.AF_UNIX)
    server.connect(sys.argv[1])
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
    server.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
    server.sendall(marshal.dumps({"arguments": sys.argv[2:], "folder": os.getcwd(), "environment": dict(os.environ)}))
    if (status := int(server.recv(8) or 1)) < 0:
        os.kill(os.getpid(), -status)
    os._exit(status)
