"""The listening socket, its certificate, and a thread for each client."""

import functools
import selectors
import socket
import ssl
import threading

import trustme

from airflow_provider_cdc.testing.tds.channel import Channel
from airflow_provider_cdc.testing.tds.connection import Backend, Connection, Endpoint

HOST = "127.0.0.1"
# The ODBC driver compares an address with DNS names only. trustme takes this for one, and makes its dots plain.
_HOST_AS_DNS_NAME = HOST.replace(".", "\N{IDEOGRAPHIC FULL STOP}")


@functools.cache
def authority() -> trustme.CA:
    return trustme.CA(organization_name="CDC simulator")


class Listener:
    def __init__(self, backend: Backend, port: int, product_version: str) -> None:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.maximum_version = ssl.TLSVersion.TLSv1_2  # TLS 1.3 needs TDS 8
        authority().issue_cert("localhost", HOST, _HOST_AS_DNS_NAME).configure_cert(tls)
        self._endpoint = Endpoint(backend, tls, product_version)
        self._socket = socket.create_server((HOST, port))
        self.port: int = self._socket.getsockname()[1]
        self._clients: dict[Channel, threading.Thread] = {}
        self._stop, self._stopped = socket.socketpair()
        self._acceptor = threading.Thread(target=self._accept, name="tds-listener", daemon=True)
        self._acceptor.start()

    def drop_connections(self) -> None:
        """Hang up on every client, and wait until their transactions are rolled back."""
        clients = self._clients.copy()
        for channel in clients:
            channel.shut_down()
        for thread in clients.values():
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(timeout=5)

    def close(self) -> None:
        self._stop.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._stop.close()
        self.drop_connections()

    def _accept(self) -> None:
        with self._socket, self._stopped, selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            selector.register(self._stopped, selectors.EVENT_READ)
            while all(key.fileobj is self._socket for key, _ in selector.select()):
                channel = Channel(self._socket.accept()[0])
                thread = threading.Thread(target=self._serve, args=[channel], name="tds-client", daemon=True)
                self._clients[channel] = thread
                thread.start()

    def _serve(self, channel: Channel) -> None:
        try:
            Connection(channel, self._endpoint).serve()
        finally:
            del self._clients[channel]
