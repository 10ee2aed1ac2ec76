import socket

from kthulu.runtime.sockets import LOOPBACK, listen


def test_a_client_that_comes_before_the_service_is_answered_without_delay():
    with listen(LOOPBACK, 0) as listener, socket.create_connection(listener.getsockname()):
        accepted, _ = listener.accept()
    with accepted:
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
