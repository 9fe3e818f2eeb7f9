"""The built-in policy networks. To add one, write a file and list it here."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from mumimo_agents.graphs.generic import list_graph_options
from mumimo_agents.neural.network import Network
from mumimo_agents.neural.task import Task
from mumimo_envs.core.components import resolve_component
from mumimo_envs.core.options import build
from mumimo_envs.errors import MumimoError

POLICIES = {
    "gnn": f"{__name__}.gnn:Gnn",
    "graph-conformer": f"{__name__}.graph_conformer:GraphConformer",
    "conformer": f"{__name__}.conformer:Conformer",
    "ia-conformer": f"{__name__}.ia_conformer:InterferenceAwareConformer",
    "pointer": f"{__name__}.pointer:PointerNetwork",
    "cnn": f"{__name__}.cnn:Cnn",
    "mlp": f"{__name__}.mlp:Mlp",
}


def get_network_class(policy: Any) -> type[Network]:
    """Return the class that a name, `module:Class` or class stands for."""
    network_class = resolve_component(policy, POLICIES, "policy")
    if not (isinstance(network_class, type) and issubclass(network_class, Network)):
        raise MumimoError(
            f"The policy {policy!r} must be a subclass of mumimo_agents.neural.NodeNetwork, or of "
            "another Network."
        )
    if missing := sorted(network_class.__abstractmethods__):
        raise MumimoError(f"The policy {network_class.__name__} must define {missing[0]}().")
    return network_class


def split_options(
    policy: Any, task: Task, options: Mapping[str, Any]
) -> tuple[Task, dict[str, Any]]:
    """Move `features`, `head` and the graph's options into the task, and return it with the rest.

    An option that the policy's constructor names goes to the constructor too.
    """
    network_class = get_network_class(policy)
    named = inspect.signature(network_class.__init__).parameters
    shared = {key: value for key, value in options.items() if key not in named}
    feature_set, head = shared.pop("features", task.feature_set), shared.pop("head", task.head)
    task = network_class.resolve_task(replace(task, feature_set=feature_set, head=head))
    names = list_graph_options(task.config) if task.head == "search" else ()
    graph_options = {key: options[key] for key in names if key in options}
    shared = {key: value for key, value in shared.items() if key not in names}
    remaining = {key: value for key, value in options.items() if key in named or key in shared}
    return replace(task, graph_options={**task.graph_options, **graph_options}), remaining


def make_network(policy: Any, task: Task, options: Mapping[str, Any]) -> Network:
    """Build a network with fresh weights. `options` are the `policy.` settings.

    Args:
        policy: A name, `module:Class` or class.
        task: The sizes of the inputs and the outputs.
        options: Its keywords, and `features`, `head` and the graph's options.
    """
    network_class, (task, options) = get_network_class(policy), split_options(policy, task, options)
    factory: Any = partial(network_class, task)
    # The metaclass hides the constructor's keywords, which `build` checks.
    factory.__signature__ = inspect.signature(partial(network_class.__init__, None, task))  # type: ignore[arg-type]
    return build(factory, options, "policy option")
