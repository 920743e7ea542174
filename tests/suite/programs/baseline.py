import asyncio
import multiprocessing
import os
import pty
import socket


def square(number):
    return number * number


async def through_a_thread():
    return await asyncio.to_thread(lambda: "asyncio")


if __name__ == "__main__":
    print(asyncio.run(through_a_thread()), flush=True)

    one, other = socket.socketpair()
    reader, writer = os.pipe()
    socket.send_fds(one, [b"x"], [writer])
    os.write(socket.recv_fds(other, 1, 1)[1][0], b"descriptor")
    print(os.read(reader, 64).decode(), flush=True)

    with multiprocessing.Pool(2) as pool:
        print(pool.map(square, [1, 2, 3]))

    master, terminal = pty.openpty()
    os.write(os.open(os.ttyname(terminal), os.O_RDWR | os.O_NOCTTY), b"terminal")
    print(os.read(master, 64).decode())
