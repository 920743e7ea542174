"""What a broker has to imitate, because the kernel no longer does it for the caller."""

import ctypes
import os
import select
import signal
import socket
from multiprocessing.connection import Client, Listener

LOOPBACK = ("127.0.0.1", 0)
IN_CREATE = 0x100


def check(function):
    print(function.__name__, function(), flush=True)


def is_interrupted(call):
    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        call()
    except TimeoutError:
        return True


def datagram_socket():
    made = socket.socket(type=socket.SOCK_DGRAM)
    made.bind(LOOPBACK)
    return made


@check
def a_signal_interrupts_a_call_that_blocks():
    os.mkfifo("app/fifo")
    silent = datagram_socket()
    return is_interrupted(lambda: open("app/fifo")), is_interrupted(lambda: silent.recvfrom(1))


@check
def datagrams_keep_their_sources_and_bounds():
    one, other = datagram_socket(), datagram_socket()
    other.sendto(b"ping", one.getsockname())
    asked, source = one.recvfrom(64)
    one.sendmsg([b"po", b"ng"], [], 0, source)
    *answered, source = other.recvmsg(3)
    return asked, answered, source == one.getsockname(), socket.socket(fileno=one.detach()).type


@check
def a_closed_socket_frees_its_port_and_ends_its_stream():
    with socket.socket() as trial:
        trial.bind(LOOPBACK)
        address = trial.getsockname()
    server = socket.create_server(address)
    socket.create_connection(address, timeout=60).close()
    return server.accept()[0].recv(1)


@check
def a_unix_socket_keeps_its_name():
    listener = Listener()
    Client(listener.address).send("heard")
    return listener.accept().recv()


@check
def the_umask_is_the_callers():
    for mask in 0, 0o77:
        os.umask(mask)
        os.mkdir(f"app/{mask}")
    return [oct(os.stat(f"app/{mask}").st_mode) for mask in (0, 0o77)]


@check
def a_watch_goes_to_its_own_instance_and_closed_ones_are_freed():
    libc = ctypes.CDLL(None)
    for _ in range(130):
        os.close(libc.inotify_init())
    one, other = libc.inotify_init(), libc.inotify_init()
    libc.inotify_add_watch(one, b"app", IN_CREATE)
    os.mkdir("app/watched")
    return os.read(one, 64)[16:23], select.select([other], [], [], 0)[0]


@check
def a_process_with_handlers_can_be_stopped_and_continued():
    child = os.fork()
    if child == 0:
        signal.signal(signal.SIGALRM, print)
        os.kill(os.getpid(), signal.SIGSTOP)
        os._exit(7)
    stopped = os.waitpid(child, os.WUNTRACED)[1]
    os.kill(child, signal.SIGCONT)
    return stopped, os.waitpid(child, 0)[1]
