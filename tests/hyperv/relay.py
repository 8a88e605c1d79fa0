"""`relay.py SOCKET HOST_FOLDER ... ENCODED_COMMAND` takes the place of `ssh HOST powershell`."""

import os
import select
import socket
import sys

if __name__ == "__main__":
    path, host, *_, command = sys.argv[1:]
    if not os.path.isdir(host) or os.path.exists(f"{host}/unreachable"):
        sys.exit("No route to host")
    with socket.socket(socket.AF_UNIX) as shell, open(1, "wb") as output:
        shell.connect(path)
        shell.sendall(f"{host}\n{command}\n".encode())
        while data := os.read(source := select.select([0, shell.fileno()], [], [])[0][0], 2**20):
            if source == 0:
                shell.sendall(data)
            else:
                output.write(data)
                output.flush()
