from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener


def fetch(url, method="GET"):
    """The reply, whatever its status, with its body as `text`."""
    try:
        reply = build_opener(ProxyHandler({})).open(Request(url, method=method), timeout=120)
    except HTTPError as error:
        reply = error
    with reply:
        reply.text = reply.read().decode()
    return reply
