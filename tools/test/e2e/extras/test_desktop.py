import io
import os
import socket
import time
import urllib.request
from urllib.parse import urlsplit

import pytest
from e2b_desktop import Sandbox
from PIL import Image
from websockets.sync.client import connect

GATEWAY = urlsplit(os.environ["E2B_API_URL"])
NO_AUTHENTICATION, VNC_AUTHENTICATION = 1, 2


def eventually(check):
    deadline = time.monotonic() + 180
    while not (found := check()):
        assert time.monotonic() < deadline
        time.sleep(0.25)
    return found


def output(desktop, command):
    return desktop.commands.run(f"{command} || true").stdout.strip()


def screen(desktop):
    return Image.open(io.BytesIO(desktop.screenshot())).convert("RGB")


def type_into(desktop, text):
    """Has the shell in the window write a file, and returns what that holds."""
    desktop.commands.run("rm -f typed")
    desktop.write(f"echo {text}? >typed")
    desktop.press(["ctrl", "a"])
    desktop.write("true; ")
    desktop.press("enter")
    return eventually(lambda: output(desktop, "cat typed"))


@pytest.fixture(scope="module")
def desktop():
    with Sandbox.create(resolution=(1280, 720), timeout=1200, allow_internet_access=False) as made:
        yield made


@pytest.fixture(scope="module")
def terminal(desktop):
    desktop.launch("xfce4-terminal")
    eventually(lambda: "user@" in output(desktop, "xdotool getwindowfocus getwindowname"))
    (window,) = desktop.get_application_windows("xfce4-terminal")
    assert desktop.get_current_window_id() == window
    return window


def test_screenshot(desktop):
    assert desktop.get_screen_size() == screen(desktop).size == (1280, 720)
    # X's own background is black and white.
    eventually(lambda: screen(desktop).getcolors(100) is None)


def test_keyboard(desktop, terminal):
    assert type_into(desktop, "Hello, 42") == "Hello, 42?"


def test_mouse_drags_a_window(desktop, terminal):
    def corner():
        lines = output(desktop, f"xwininfo -id {terminal} | grep Absolute").splitlines()
        return tuple(int(line.split()[-1]) for line in lines)

    x, y = corner()
    desktop.move_mouse(x + 200, y - 12)  # the title bar
    assert desktop.get_cursor_position() == (x + 200, y - 12)
    desktop.mouse_press()
    steps = iter(range(10, 10_000, 10))
    eventually(lambda: desktop.move_mouse(x + 200 + next(steps), y + 50) or corner() != (x, y))
    desktop.mouse_release()


@pytest.mark.parametrize("require_auth", [False, True])
def test_stream(desktop, require_auth):
    desktop.stream.start(require_auth=require_auth)
    try:
        # The URL is for a gateway with TLS and a wildcard name. This one has neither.
        url = urlsplit(desktop.stream.get_url())
        page = urllib.request.Request(GATEWAY.geturl() + url.path, headers={"Host": url.netloc})
        with urllib.request.urlopen(page) as reply:
            assert b"noVNC" in reply.read()
        gateway = socket.create_connection((GATEWAY.hostname, GATEWAY.port))
        with connect(f"ws://{url.netloc}/websockify", sock=gateway, open_timeout=90) as stream:
            greeting = stream.recv(90)
            assert greeting == b"RFB 003.008\n"
            stream.send(greeting)
            offered = VNC_AUTHENTICATION if require_auth else NO_AUTHENTICATION
            assert stream.recv(90) == bytes([1, offered])
    finally:
        desktop.stream.stop()
    eventually(lambda: not output(desktop, "pgrep -x x11vnc"))


def test_goes_on_after_a_pause(desktop, terminal):
    desktop.pause(request_timeout=300)
    desktop.connect(timeout=1200)
    assert type_into(desktop, "again") == "again?"


def test_opens_a_page(desktop):
    desktop.files.write("/tmp/page.html", "<title>A red page</title><body bgcolor=red>")
    desktop.open("/tmp/page.html")
    eventually(lambda: screen(desktop).getpixel((640, 360)) == (255, 0, 0))
    eventually(lambda: "A red page" in desktop.get_window_title(desktop.get_current_window_id()))
