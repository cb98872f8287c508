"""The virtual loop has no sockets and no subprocesses."""

import sys
from typing import NoReturn

LOOP_IO = "relevo.loop_io"
"""The audit event of each refusal, so that a guard hears of it."""


class WithoutIO:
    """The methods of an event loop that open a socket or a subprocess. Each one refuses."""

    def _refuse_io(self, *args: object, **kwargs: object) -> NoReturn:
        sys.audit(LOOP_IO)
        raise RuntimeError(
            "sockets and subprocesses need the real clock; use relevo.coordinate, a recording or a fake tool"
        )

    add_reader = add_writer = remove_reader = remove_writer = getaddrinfo = getnameinfo = _refuse_io
    create_connection = create_datagram_endpoint = create_server = connect_accepted_socket = _refuse_io
    create_unix_connection = create_unix_server = connect_read_pipe = connect_write_pipe = _refuse_io
    sock_accept = sock_connect = sock_recv = sock_recv_into = sock_recvfrom = sock_sendall = sock_sendto = _refuse_io
    subprocess_exec = subprocess_shell = _refuse_io
