"""`python -m bench.echo HOST` prints a port, and sends back all that its one client sends."""

import socket
import sys


def main() -> None:
    with socket.create_server((sys.argv[1], 0)) as listener:
        print(listener.getsockname()[1], flush=True)
        client, _ = listener.accept()
    with client:
        while data := client.recv(4096):
            client.sendall(data)


if __name__ == "__main__":
    main()
