"""Tries job control on terminals of its own, and prints what happens. jobs.txt is what Linux prints."""

import errno
import fcntl
import os
import select
import signal
import termios
import time
from collections.abc import Callable
from functools import partial

Action = Callable[[int], object]
PATIENCE = 60


def start(work: Callable[[], object]) -> int:
    """Runs work in a child, whose exit code is the number of its error."""
    if pid := os.fork():
        return pid
    code = 255
    try:
        work()
        code = 0
    except (OSError, termios.error) as error:
        code = error.args[0]
    finally:
        os._exit(code)


def outcome(pid: int, options: int = os.WUNTRACED) -> str:
    status = os.waitpid(pid, options)[1]
    if os.WIFSTOPPED(status):
        return "stopped by " + signal.Signals(os.WSTOPSIG(status)).name
    if os.WIFSIGNALED(status):
        return "killed by " + signal.Signals(os.WTERMSIG(status)).name
    return errno.errorcode.get(os.WEXITSTATUS(status), str(os.WEXITSTATUS(status)))


def say(*words: object) -> None:
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


def read_until(fd: int, end: bytes) -> bytes:
    seen = b""
    while not seen.endswith(end) and select.select([fd], [], [], PATIENCE)[0]:
        seen += os.read(fd, 1) or end
    return seen


def session(work: Callable[[int, int], object]) -> None:
    """Runs work in the leader of a session with a terminal, and waits for all that it starts."""

    def lead() -> None:
        os.setsid()
        master, tty = os.openpty()
        fcntl.ioctl(tty, termios.TIOCSCTTY, 0)
        signal.alarm(PATIENCE)
        work(master, tty)

    ended, alive = os.pipe()
    if (result := outcome(start(lead))) != "0":
        say("the session's leader:", result)
    os.close(alive)
    read_until(ended, b"\n")
    os.close(ended)


def job(work: Callable[[], object]) -> int:
    """Starts work in a process group of its own."""
    ready, tell = os.pipe()

    def run() -> None:
        os.setpgid(0, 0)
        os.write(tell, b"\n")
        work()

    pid = start(run)
    read_until(ready, b"\n")
    return pid


def give(tty: int, group: int) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    os.tcsetpgrp(tty, group)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTTOU])


def set_flag(tty: int, flag: int) -> None:
    modes = termios.tcgetattr(tty)
    modes[3] |= flag
    termios.tcsetattr(tty, termios.TCSANOW, modes)


def await_new_parent(old: int) -> None:
    while os.getppid() == old:
        time.sleep(0.005)


ACTIONS: dict[str, Action] = {
    "read": lambda tty: os.read(tty, 1),
    "read /dev/tty": lambda _: os.read(os.open("/dev/tty", os.O_RDWR), 1),
    "write": lambda tty: os.write(tty, b"x"),
    "write under TOSTOP": lambda tty: os.write(tty, b"x"),
    "tcgetattr": termios.tcgetattr,
    "tcsetattr": lambda tty: set_flag(tty, 0),
    "tcflush": lambda tty: termios.tcflush(tty, termios.TCOFLUSH),
    "tcdrain": termios.tcdrain,
    "tcsetpgrp": lambda tty: os.tcsetpgrp(tty, os.getpgrp()),
}
STOPS = [signal.SIGTTIN, signal.SIGTTOU]


def in_background(name: str, master: int, tty: int) -> None:
    if "TOSTOP" in name:
        set_flag(tty, termios.TOSTOP)
    os.write(master, b"enough for every reader\n")

    def attempt(prepare: Callable[[], object]) -> str:
        pid = job(lambda: (prepare(), ACTIONS[name](tty)))
        result = outcome(pid)
        if result.startswith("stopped"):  # as `fg` does
            give(tty, pid)
            os.killpg(pid, signal.SIGCONT)
            result += ", and in the foreground " + outcome(pid)
        give(tty, os.getpgrp())
        return result

    say(name + ":", attempt(lambda: None))
    say("  ignored:", attempt(lambda: [signal.signal(s, signal.SIG_IGN) for s in STOPS]))
    say("  blocked:", attempt(lambda: signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)))
    say(
        "  in another session:",
        attempt(lambda: os._exit(os.waitpid(start(detached(name, tty)), 0)[1] >> 8)),
    )

    ended, alive = os.pipe()

    def orphan(parent: int) -> None:
        await_new_parent(parent)
        say("  orphaned:", outcome(start(lambda: ACTIONS[name](tty))))

    def abandon() -> None:
        parent = os.getpid()
        start(lambda: orphan(parent))

    outcome(job(abandon))
    os.close(alive)
    read_until(ended, b"\n")


def detached(name: str, tty: int) -> Callable[[], object]:
    return lambda: (os.setsid(), ACTIONS[name](tty))


def keys(master: int, tty: int) -> None:
    pid = job(signal.pause)
    give(tty, pid)
    say("the master sees the foreground job:", os.tcgetpgrp(master) == pid)
    os.write(master, b"unread\n")
    read_until(master, b"\n")
    os.write(master, b"\x1a")
    say("Ctrl-Z behind a line:", outcome(pid), read_until(master, b"Z"))
    os.killpg(pid, signal.SIGCONT)
    say("continued:", os.WIFCONTINUED(os.waitpid(pid, os.WCONTINUED)[1]))
    os.write(master, b"half\x03next\n")
    say("Ctrl-C:", outcome(pid))
    give(tty, os.getpgrp())
    say("left to read:", os.read(tty, 100))

    set_flag(tty, termios.NOFLSH)
    os.write(master, b"kept\x1a\n")
    say("Ctrl-Z with no shell, under NOFLSH:", os.read(tty, 100))


def reporter(name: str, before: Callable[[], object] = lambda: None) -> int:
    """Starts a job that says when it is hung up."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    return job(
        lambda: (
            before(),
            say(name, "gets SIGHUP:", bool(signal.sigtimedwait([signal.SIGHUP], PATIENCE))),
        )
    )


def stopped_orphan(_master: int, _tty: int) -> None:
    outcome(
        reporter("a stopped job whose shell exits", lambda: os.kill(os.getpid(), signal.SIGSTOP))
    )


def leader_exits(_master: int, tty: int) -> None:
    give(tty, reporter("the foreground job of a leader that exits"))


def closed_master(master: int, tty: int) -> None:
    closed, tell = os.pipe()
    give(
        tty, reporter("then its foreground job", lambda: (os.close(master), os.write(tell, b"\n")))
    )
    read_until(closed, b"\n")
    os.close(master)
    say(
        "the leader of a closed terminal gets SIGHUP:",
        bool(signal.sigtimedwait([signal.SIGHUP], PATIENCE)),
    )
    say("  ready:", select.select([tty], [], [], PATIENCE)[0] == [tty], "read:", os.read(tty, 1))
    for name in ("write", "tcgetattr", "read /dev/tty"):
        say(f"  {name}:", outcome(start(partial(ACTIONS[name], tty))))


def shell() -> None:
    pid, master = os.forkpty()
    if pid == 0:
        os.execvpe(
            "bash", ["bash", "--norc", "--noediting"], {"PS1": "", "PATH": os.environ["PATH"]}
        )

    def enter(typed: str, want: str) -> None:
        os.write(master, typed.encode())
        say(f"bash, after {typed!r}:", read_until(master, want.encode()).endswith(want.encode()))

    enter("cat &\necho $((6*7))\n", "42\r\n")
    enter("until jobs | grep Stopped; do :; done; echo $((7*7))\n", "49\r\n")
    enter("stty -echo; fg\nback\n", "cat\r\nback\r\n")
    enter("\x1a", "Stopped")
    enter("bg; wait %1; echo status $?\n", "status 149")
    os.close(master)
    say("bash, on a closed terminal, ends:", not outcome(pid).startswith("stopped"))


signal.signal(signal.SIGINT, signal.SIG_DFL)
for signum in (signal.SIGHUP, signal.SIGTSTP, *STOPS):
    signal.signal(signum, signal.SIG_DFL)
for action in ACTIONS:
    session(partial(in_background, action))
for case in (keys, stopped_orphan, leader_exits, closed_master):
    session(case)
shell()
