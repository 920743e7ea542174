import os
import signal
from concurrent.futures import ThreadPoolExecutor


def work(worker):
    total = 0
    for turn in range(100):
        directory = f"app/{worker}-{turn}"
        os.mkdir(directory)
        with open(f"{directory}/draft", "x") as file:
            file.write(directory)
        os.rename(f"{directory}/draft", f"{directory}/final")
        with open(f"{directory}/final") as file:
            total += len(file.read())
        os.unlink(f"{directory}/final")
        os.rmdir(directory)
    return total


# Python does not ask for interrupted calls to be restarted, and does not retry mkdir or rename.
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
with ThreadPoolExecutor(16) as pool:
    print(work(16) + sum(pool.map(work, range(16))))
signal.setitimer(signal.ITIMER_REAL, 0)
