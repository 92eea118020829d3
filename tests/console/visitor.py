"""Someone who reads the console over HTTP, with a browser's cookies and none of its scripts."""

from html.parser import HTMLParser
from http.cookies import SimpleCookie

from hermes_gw.access.sign_ins import CSRF_HEADER
from tests.harness import Caller


class Html(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self._texts = [], []
        self.feed(text)
        self.text = " ".join(" ".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._texts.append(data)

    def values(self, attribute, of=None):
        return [found[attribute] for tag, found in self.tags if attribute in found and of in (None, tag)]

    @property
    def csrf(self):
        return next(found["content"] for _, found in self.tags if found.get("name") == "csrf")


class Visitor(Caller):
    def __init__(self, site):
        super().__init__(site, None)
        self.cookies = SimpleCookie()

    async def request(self, method, path, body=None, headers=None, **more):
        cookies = "; ".join(f"{name}={cookie.value}" for name, cookie in self.cookies.items() if cookie.value)
        reply = await super().request(
            method, path, body, {"Cookie": cookies} | (headers or {}), allow_redirects=False, **more
        )
        for line in reply.headers.getall("Set-Cookie", ()):
            self.cookies.load(line)
        return reply

    async def page(self, path, status=200, **query):
        reply = await self.get(path if path.startswith("/") else f"/console/{path}", **query)
        assert (reply.status, reply.headers["Content-Type"]) == (status, "text/html; charset=utf-8"), path
        return Html(reply.text)

    async def try_sign_in(self, **credentials):
        return await self.post("/sign-in", credentials, {CSRF_HEADER: (await self.page("/sign-in")).csrf})

    async def sign_in(self, **credentials):
        assert (await self.try_sign_in(**credentials)).ok == {}
        return self

    async def change(self, path, body=None, **more):
        return await self.request("POST", path, body, {CSRF_HEADER: (await self.page("account")).csrf}, **more)


async def visitor(caller):
    return await Visitor(caller.site).sign_in(key=caller.key)
