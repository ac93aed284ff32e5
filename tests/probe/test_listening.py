"""The probes' TCP ports on a shared host, where others may connect to them. All of it is on the loopback."""

import contextlib
import queue
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import commands

from topomap.base.errors import TopomapError
from topomap.probe import tcp
from topomap.probe.buffers import anonymous_buffer
from topomap.probe.native import Unmeasurable
from topomap.probe.network.rails import TcpRail
from topomap.probe.network.world import World

LOOPBACK = "127.0.0.1"
# A silent stranger, one that stops halfway, and one that speaks another protocol.
STRANGERS = (b"", b"top", b"GET / HTTP/1.1\r\nHost: n0\r\n\r\n")


def connect_strangers(port, stack):
    strangers = [stack.enter_context(socket.create_connection((LOOPBACK, port), 10)) for _ in STRANGERS]
    for stranger, words in zip(strangers, STRANGERS, strict=True):
        stranger.sendall(words)
    return strangers


def over_a_rail(addresses, on_port=lambda port: None):
    """Ranks 0 and 1 are threads. `on_port` gets rank 1's port before rank 0 does. Returns each rank's future."""
    inboxes = queue.Queue(), queue.Queue()

    class Threads(World):
        def swap(self, peer, own):
            if self.rank == 1 and own.startswith(socket.inet_aton(LOOPBACK)):
                on_port(int.from_bytes(own[4:6], "big"))
            inboxes[peer].put(own)
            return inboxes[self.rank].get(timeout=20), 0.0

    def run(rank):
        with anonymous_buffer(tcp.BUFFER_BYTES, huge=False) as buffer:
            rail = TcpRail(Threads(rank, 2), buffer, "lo", addresses[rank])
            with rail.connect(1 - rank) as (channel, _):
                if rank == 0:
                    channel.transfer("send", 1 << 20)
                    channel.dismiss()
                else:
                    channel.serve()
                return channel.sent_bytes

    with ThreadPoolExecutor(2) as pool:
        return [pool.submit(run, rank) for rank in (0, 1)]


def test_strangers_that_connect_first_do_not_cost_a_rail():
    with contextlib.ExitStack() as stack:
        strangers = []
        ranks = over_a_rail([LOOPBACK] * 2, lambda port: strangers.extend(connect_strangers(port, stack)))
        assert [rank.result() for rank in ranks] == [1 << 20, 0]
        assert len(strangers) == len(STRANGERS)


def test_a_port_that_one_host_cannot_open_fails_the_rail_on_both():
    ranks = over_a_rail([LOOPBACK, "::1"])  # not an address for an IPv4 socket
    assert [type(rank.exception()) for rank in ranks] == [Unmeasurable] * 2


@pytest.fixture
def server():
    with socket.create_server((LOOPBACK, 0)) as spare:
        port = spare.getsockname()[1]
    serving = [*commands.TOPOMAP, "probe", "--serve", f"{LOOPBACK}:{port}"]
    with subprocess.Popen(serving, stderr=subprocess.PIPE) as process:
        try:
            assert b"serving" in process.stderr.readline()
            yield process, port
        finally:
            process.kill()


def test_strangers_get_no_turn_at_the_server(server, monkeypatch):
    _, port = server
    monkeypatch.setattr(tcp, "_QUEUE_TIMEOUT_S", tcp.CONNECT_TIMEOUT_S - 1)
    with contextlib.ExitStack() as stack:
        *_, talker = connect_strangers(port, stack)
        connection = stack.enter_context(tcp.connection_to_server(f"{LOOPBACK}:{port}"))
        buffer = stack.enter_context(anonymous_buffer(tcp.BUFFER_BYTES, huge=False))
        assert stack.enter_context(tcp.tcp_channel(connection, buffer)).transfer("receive", 1 << 20) > 0
        with contextlib.suppress(ConnectionResetError):
            assert talker.recv(1) == b""


def test_a_second_probe_waits_its_turn_and_ctrl_c_ends_a_busy_server(server, monkeypatch):
    process, port = server
    with tcp.connection_to_server(f"{LOOPBACK}:{port}"):
        monkeypatch.setattr(tcp, "_QUEUE_TIMEOUT_S", 0.3)
        with (
            pytest.raises(TopomapError, match="gave this host no turn"),
            tcp.connection_to_server(f"{LOOPBACK}:{port}"),
        ):
            pass
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 128 + signal.SIGINT
