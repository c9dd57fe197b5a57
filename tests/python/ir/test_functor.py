"""`IRFunctor` dispatches on a node's type, or on a key."""

import pytest
from tvm import tirx

from tvm_rolling import IRFunctor

X = tirx.Var("x", "int32")


@pytest.fixture
def count():
    """Counts the variables in a sum, each with a weight."""
    functor = IRFunctor("count")
    functor.set_dispatch(tirx.Var, lambda node, weight: weight)

    @functor.set_dispatch(tirx.Add)
    def _(node, weight):
        return functor(node.a, weight) + functor(node.b, weight=weight)

    return functor


def test_further_arguments_are_passed_on(count):
    assert count(X + X + X, 5) == 15


def test_an_unhandled_node_is_named(count):
    assert count.can_dispatch(X) and not count.can_dispatch(X * X)
    with pytest.raises(TypeError, match="count has no handler for Mul"):
        count(X * X, 1)


def test_a_handler_must_be_cleared_before_it_is_replaced(count):
    with pytest.raises(ValueError, match="already has a handler for Add"):
        count.set_dispatch(tirx.Add, lambda node, weight: 0)
    count.clear_dispatch(tirx.Add)
    count.set_dispatch(tirx.Add, lambda node, weight: 0)
    assert count(X + X, 1) == 0


def test_a_handler_must_be_callable(count):
    with pytest.raises(TypeError, match="callable"):
        count.set_dispatch(tirx.Mul, 3)


def test_the_nearest_base_class_handles_a_node():
    functor = IRFunctor()
    functor.set_dispatch(tirx.Stmt, lambda node: "statement")
    functor.set_dispatch(tirx.Bind, lambda node: "binding")
    assert [functor(tirx.Evaluate(X)), functor(tirx.Bind(X, X + 1))] == ["statement", "binding"]


def test_dispatch_on_another_key():
    functor = IRFunctor(key=lambda var: var.name)
    functor.set_dispatch("x", lambda var: 1)
    assert functor(X) == 1 and not functor.can_dispatch(tirx.Var("y", "int32"))


def test_a_scope_undoes_only_its_own_registrations(count):
    with pytest.raises(ValueError, match="already"), count.scope() as registry:
        registry.set_dispatch(tirx.Mul)(lambda node, weight: 7)
        assert count(X * X + X, 1) == 8
        registry.set_dispatch(tirx.Add, lambda node, weight: 0)
    assert not count.can_dispatch(X * X) and count(X + X, 1) == 2


def test_closing_a_scope_leaves_a_handler_that_replaced_its_own(count):
    registry = count.scope()
    registry.set_dispatch(tirx.Mul, lambda node, weight: 7)
    count.clear_dispatch(tirx.Mul)
    count.set_dispatch(tirx.Mul, lambda node, weight: 9)
    registry.close()
    assert count(X * X, 1) == 9
