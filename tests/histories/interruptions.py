"""A feed whose storage can be interrupted between any two of its steps."""

from airflow_provider_cdc.feed import Feed


class Crash(BaseException):
    """The process is dead: it reaches its storage no more, not even to clean up."""


def crash():
    raise Crash


def interrupted_feed(path, step, action):
    """``action`` runs once, at the feed's ``step``-th pause: just before or just after a use of its storage."""
    feed, state = Feed(path), {"left": step, "dead": False}

    def pause():
        state["left"] -= 1
        if state["dead"]:
            crash()
        if state["left"] == -1:
            state["dead"] = action is crash
            action()

    def with_pauses(method):
        def call(*arguments):
            pause()
            result = method(*arguments)
            pause()
            return result

        return call

    for name in ("write", "create", "remove", "open"):
        setattr(feed.storage, name, with_pauses(getattr(feed.storage, name)))
    return feed
