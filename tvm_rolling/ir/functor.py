"""Dispatch on a node's type, or on any other key."""

from collections.abc import Callable, Hashable
from typing import Any

Handler = Callable[..., Any]


class IRFunctor:
    """A callable that hands a node, and any further arguments, to the handler for its type.

    Parameters
    ----------
    name : str
        Names the functor in errors.
    key : callable, optional
        Maps a node to what handlers are registered under. By default that is the node's
        type, and a handler for a base class serves subclasses that have none.

    Examples
    --------
    >>> describe = IRFunctor("describe")
    >>> @describe.set_dispatch(tirx.Add)
    ... def _(node, indent):
    ...     return " " * indent + "a sum"
    """

    def __init__(self, name: str = "IRFunctor", key: Callable[[Any], Hashable] = type) -> None:
        self._name = name
        self._key = key
        self._handlers: dict[Hashable, Handler] = {}

    def __call__(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        key = self._key(node)
        handler = self._find(key)
        if handler is None:
            raise TypeError(f"{self._name} has no handler for {_describe(key)}")
        return handler(node, *args, **kwargs)

    def can_dispatch(self, node: Any) -> bool:
        """Whether a call with `node` would find a handler."""
        return self._find(self._key(node)) is not None

    def set_dispatch(self, key: Hashable, handler: Handler | None = None) -> Any:
        """Register `handler` for `key` and return it; without a handler, return a decorator.

        Raises
        ------
        ValueError
            If `key` has a handler already.
        """
        if handler is None:
            return lambda decorated: self.set_dispatch(key, decorated)
        if not callable(handler):
            raise TypeError(f"the handler for {_describe(key)} must be callable, not {handler!r}")
        if key in self._handlers:
            raise ValueError(f"{self._name} already has a handler for {_describe(key)}")
        self._handlers[key] = handler
        return handler

    def clear_dispatch(self, key: Hashable) -> None:
        """Remove the handler for `key`, if there is one."""
        self._handlers.pop(key, None)

    def scope(self) -> "Registry":
        """A registry whose registrations end when it is closed, as by a ``with`` block."""
        return Registry(self)

    def _find(self, key: Hashable) -> Handler | None:
        for candidate in key.__mro__ if isinstance(key, type) else (key,):
            if candidate in self._handlers:
                return self._handlers[candidate]
        return None


class Registry:
    """Registers handlers with a functor until it is closed."""

    def __init__(self, functor: IRFunctor) -> None:
        self._functor = functor
        self._registered: list[tuple[Hashable, Handler]] = []

    def set_dispatch(self, key: Hashable, handler: Handler | None = None) -> Any:
        """Like :meth:`IRFunctor.set_dispatch`."""
        if handler is None:
            return lambda decorated: self.set_dispatch(key, decorated)
        self._registered.append((key, self._functor.set_dispatch(key, handler)))
        return handler

    def close(self) -> None:
        """Undo this registry's registrations. A handler that replaced one of them stays."""
        while self._registered:
            key, handler = self._registered.pop()
            if self._functor._handlers.get(key) is handler:
                self._functor.clear_dispatch(key)

    def __enter__(self) -> "Registry":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _describe(key: Hashable) -> str:
    return key.__name__ if isinstance(key, type) else repr(key)
