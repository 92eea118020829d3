"""Under Landlock alone the broker makes the program's sockets. They must behave as the program's own."""

PROGRAM = """
import errno, os, select, socket, urllib.parse
proxy = ("127.0.0.1", urllib.parse.urlsplit(os.environ["http_proxy"]).port)
for _ in range(600):
    socket.socket().close()
first, second = socket.socket(), socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
first.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
watch = select.epoll()
watch.register(second, select.EPOLLOUT)
assert second.connect_ex(proxy) in (0, errno.EINPROGRESS) and watch.poll(20) == [(second.fileno(), select.EPOLLOUT)]
assert first.connect_ex(proxy) == 0 and first.connect_ex(proxy) == errno.EISCONN
print(first.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY), first.get_inheritable())
print(os.get_blocking(first.fileno()), os.get_blocking(second.fileno()), second.getpeername() == proxy)
"""


async def test_flags_options_and_watches_hold_across_connect(new_box, level):
    box = new_box(level, network="restricted", domains=["localhost"])
    assert (await box.prints(PROGRAM)).split() == ["1", "False", "True", "False", "True"]
