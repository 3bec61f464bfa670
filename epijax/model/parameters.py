"""Parameter paths: one way to name any number in a scenario, policy or rule."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.checks import DOMAINS, NON_NEGATIVE, Domain, checked, numbers, span, unlabelled
from epijax.base.pytree import assign, is_traced
from epijax.base.text import AtStep
from epijax.dynamics.arguments import declared_range
from epijax.errors import InputError, suggest
from epijax.model.bias import Bias, check_bias, in_group_order
from epijax.model.deciders import NoisyDecider
from epijax.model.policies import Policy
from epijax.model.random_rules import is_key
from epijax.model.rules import Rule
from epijax.model.scenario import PER_PERSON, PER_TIE, Scenario, names_of, people_of, relation_index
from epijax.model.setup import Setup, make_setup

RELATION_WEIGHTS = "relation_weights"  # the field behind a path such as `weight[advice]`


@dataclasses.dataclass(frozen=True)
class ParameterPath:
    """A checked path, such as `policy.input_weight[women]`."""

    field: str
    group: str | None

    @property
    def whole(self) -> "ParameterPath":
        """The path of its field, for all groups."""
        return ParameterPath(self.field, None)

    @property
    def is_multiplier(self) -> bool:
        return self.group is not None and not self.is_by_name

    @property
    def is_by_name(self) -> bool:
        """Whether its field has a number for each group or relation, of which it may name one."""
        return self.field.startswith("bias.") or self.field == RELATION_WEIGHTS

    @property
    def is_own(self) -> bool:
        """Whether it names a leaf of the policy, the rule or its dynamics."""
        return self.field.startswith("policy.") or self.is_of_rule

    @property
    def is_of_rule(self) -> bool:
        """Whether it names a leaf of the rule or its dynamics."""
        return self.field.startswith(("rule.", "dynamics."))

    @property
    def kind(self) -> str:
        """The field without its nesting, so that our rules keep their ranges inside a user's."""
        return re.sub(r"\..*\.", ".", self.field)

    @property
    def domain(self) -> Domain:
        """The values that it may have in some model. `domain_of` knows the model at hand."""
        return NON_NEGATIVE if self.is_multiplier else DOMAINS.get(self.kind, Domain())

    def __str__(self) -> str:
        if self.group is None:
            return self.field
        return f"{'weight' if self.field == RELATION_WEIGHTS else self.field}[{self.group}]"

    def __lt__(self, other: "ParameterPath") -> bool:  # JAX sorts the keys of a mapping
        return str(self) < str(other)


FACTOR = ParameterPath("bias.factor", None)


def get_parameter(
    scenario: Scenario, path: str, *, policy: Policy | None = None, rule: Rule | None = None
) -> Any:
    """The value at a parameter path. `set_parameters` describes the paths.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`.
        path: A parameter path, such as "bias.factor[women]".
        policy: The policy from which to read a path that starts with "policy".
        rule: The rule from which to read a path that starts with "rule" or "dynamics". By default
            it is the rule that the scenario or the fit remembers, or else `Exact()`.

    Returns:
        An array. A group's multiplier is always 1, because it is relative to the present values.
        "bias.factor" has shape (groups,) if the groups have factors of their own. A path that
        covers several numbers, such as "policy.params", gives a mapping from their paths to their
        values.

    >>> import epijax as ej
    >>> float(ej.get_parameter(ej.datasets.electric_cars(), "bias.factor[women]"))
    0.5
    """
    setup = make_setup(scenario, policy, rule)
    values = {str(leaf): read(setup, leaf) for leaf in parse_all(setup, [path])}
    return values.get(path, values)


def set_parameters(
    scenario: Scenario,
    values: Mapping[str, Any],
    *,
    policy: Policy | None = None,
    rule: Rule | None = None,
) -> tuple[Scenario, Any, Any]:
    """Copies of a scenario, a policy and a rule, with new values at some parameter paths.

    A path names a number of the scenario (`resistivity`, `weight`, `bias.factor`), or of the
    policy, the rule or the dynamics (`policy.params.w`, `dynamics.slope`). It may also name a part
    that holds several numbers (`policy.params`).

    A path may end in a group's name in brackets. For the bias, it is then that group's own value
    (`bias.factor[women]`). For any other number, it is a multiplier of the members' values
    (`resistivity[women]`). Paths with a group apply after those without, and the multipliers of
    overlapping groups multiply.

    `weight[advice]` is the weight of a relation, and `relation_weights` holds them all.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`.
        values: A mapping from paths to numbers or arrays. Inside `jit` or `grad`, they may be
            traced values.
        policy: The policy to change, for paths that start with "policy".
        rule: The rule to change, for paths that start with "rule" or "dynamics". By default it is
            the rule that the scenario or the fit remembers, or else `Exact()`.

    Returns:
        The tuple (scenario, policy, rule). The policy is None if none was given.

    >>> import epijax as ej
    >>> cars = ej.datasets.electric_cars()
    >>> _, policy, _ = ej.set_parameters(cars, {"policy.input_weight[women]": 0.5}, policy=ej.LQR())
    >>> sorted(set(policy.input_weight.tolist()))
    [0.5, 1.0]
    """
    setup = make_setup(scenario, policy, rule)
    leaves: dict[str, Any] = {}
    for path, value in values.items():
        leaves |= _by_path(path, value) if _leaves_under(setup, path) else {path: value}
    changed = write(setup, {parse(setup, path): value for path, value in leaves.items()})
    if rule is None and changed.scenario.rule is not None:
        return changed.scenario.replace(rule=changed.rule), changed.policy, changed.rule
    return changed.scenario, changed.policy, changed.rule


def split_group(text: str) -> tuple[str, str | None]:
    """Split `name[group]` into its parts; the group is None without brackets."""
    name, bracket, rest = text.partition("[")
    return (name, rest[:-1]) if bracket and rest.endswith("]") else (text, None)


def parse(setup: Setup, text: str) -> ParameterPath:
    """Check that a path names something in this setup."""
    if not isinstance(text, str):
        raise InputError(f"A parameter path is text, such as 'bias.factor', not {text!r}.")
    path, scenario = ParameterPath(*split_group(text)), setup.scenario
    if path.field in ("weight", RELATION_WEIGHTS) and path.group is not None:
        relation_index(scenario, path.group)
        return ParameterPath(RELATION_WEIGHTS, path.group)
    if path.field not in (fields := _fields(setup)):
        raise InputError(f"There is no parameter {path.field!r}. {_remedy(setup, path, fields)}")
    if path.field.startswith("bias."):
        scenario.replace(bias=scenario.bias)  # refused if credibility is given per tie
        if path.group is not None and path.group not in scenario.groups:
            raise InputError(
                f"{text} needs one of the named groups. {suggest(path.group, scenario.groups)}"
            )
    elif path.group is not None:
        scenario.members(path.group)
        shape = read(setup, path.whole).shape
        if path.field in PER_TIE or shape[-1:] not in ((), (scenario.people,)):
            raise InputError(f"{path.field} is not given per person. Leave out [{path.group}].")
    return path


def parse_all(setup: Setup, texts: str | Sequence[str]) -> tuple[ParameterPath, ...]:
    """Parse one path or several, each once. A subtree stands for its floating-point leaves."""
    listed = [texts] if isinstance(texts, str) else texts
    leaves = (leaf for text in listed for leaf in _leaves_under(setup, text) or [text])
    return tuple(dict.fromkeys(parse(setup, leaf) for leaf in leaves))


def dynamics_paths(setup: Setup) -> list[ParameterPath]:
    """Those of all the floating-point numbers of the rule's dynamics."""
    return [ParameterPath(field, None) for field in _leaves_under(setup, "dynamics")]


def _name(root: str, place: tuple[Any, ...]) -> str:
    keys = (jax.tree_util.keystr((key,), simple=True) for key in place)
    return ".".join([root, *filter(None, keys)])


def _by_path(root: str, tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {_name(root, place): leaf for place, leaf in leaves if not is_key(place, leaf)}


def _own_leaves(setup: Setup) -> dict[str, Any]:
    leaves = _by_path("policy", setup.policy) | _by_path("rule", setup.rule)
    return {re.sub(r"^rule\.(?=dynamics\.)", "", path): leaf for path, leaf in leaves.items()}


def _leaves_under(setup: Setup, text: str) -> list[str]:
    inside = (
        (name, leaf) for name, leaf in _own_leaves(setup).items() if name.startswith(f"{text}.")
    )
    return [name for name, leaf in inside if jnp.issubdtype(jnp.result_type(leaf), jnp.floating)]


def _fields(setup: Setup) -> list[str]:
    optional = "credibility", RELATION_WEIGHTS
    given = [name for name in optional if getattr(setup.scenario, name) is not None]
    shared = ["seeds", *PER_PERSON, "weight", "bias.factor", "bias.solidarity"]
    return [*shared, *given, *_own_leaves(setup)]


def _remedy(setup: Setup, path: ParameterPath, fields: list[str]) -> str:
    owner, _, name = path.field.partition(".")
    if owner == "policy" and setup.policy is None:
        return "Give a policy, such as LQR."
    if name == "random_seed":
        return "For fresh draws, give runs or replicates."
    if path.field == "rule.noise" and "rule.temperature" in fields:
        return "The path of the noise is 'rule.temperature'."
    if leaves := _leaves_under(setup, path.field):
        return f"Name one of its leaves, such as {leaves[0]!r}."
    if owner in ("policy", "rule") and hasattr(getattr(setup, owner), name):
        return (
            f"It is not a leaf of the {owner}'s pytree, so it is fixed at compilation. Loop over "
            f"its values, or make your own {owner} a NamedTuple."
        )
    return suggest(path.field, fields)


def read(setup: Setup, path: ParameterPath) -> jax.Array:
    """The value at a checked path."""
    scenario = setup.scenario
    if path.is_multiplier:
        return jnp.ones((), jnp.result_type(float))
    value = _own_leaves(setup)[path.field] if path.is_own else attrgetter(path.field)(scenario)
    if path.field == RELATION_WEIGHTS and path.group is not None:
        value = value[relation_index(scenario, path.group)]
    elif isinstance(value, dict) and path.group is not None:
        value = value[path.group]
    elif isinstance(value, dict):
        value = in_group_order(value, scenario.groups)
    return jnp.asarray(value).astype(jnp.result_type(float))


def names_in(scenario: Scenario, field: str) -> tuple[str, ...]:
    """The groups or the relations, for a field that has a number for each."""
    return scenario.relations if field == RELATION_WEIGHTS else scenario.groups


def domain_of(setup: Setup, path: ParameterPath) -> Domain:
    """The values that a checked path may have in this model."""
    if path.is_multiplier:
        return path.domain
    if path.field == "resistivity":
        return setup.resistivity_range
    if not path.is_of_rule:
        return path.domain
    *route, name = path.field.removeprefix("rule.").split(".")
    owner: Any = setup.rule
    for attribute in route:
        owner = getattr(owner, attribute, None)
    return declared_range(owner, name) or path.domain


def shape_in_full(setup: Setup, path: ParameterPath) -> tuple[int, ...]:
    """The shape that a value at this path has, unless it is one shared number."""
    if path.group is not None:
        return ()
    if path.is_by_name:
        return (len(names_in(setup.scenario, path.field)),)
    if path.field in PER_PERSON:
        return (setup.scenario.people,)
    return read(setup, path).shape or (setup.scenario.people,)


def write(setup: Setup, values: Mapping[ParameterPath, Any]) -> Setup:
    """Set checked paths; concrete values are validated."""
    fields = whole_fields(setup, values)
    for field in {path.field for path in values if path.is_multiplier}:
        if not is_traced(fields[field]):  # a valid multiplier can take a value out of its range
            locate = people_of(setup.scenario).locate
            checked(field, fields[field], domain_of(setup, ParameterPath(field, None)), locate)
    return write_fields(setup, fields)


def in_writing_order(paths: Iterable[ParameterPath]) -> list[ParameterPath]:
    """Whole fields come before single groups."""
    return sorted(paths, key=lambda path: path.group is not None)


def whole_fields(setup: Setup, values: Mapping[ParameterPath, Any]) -> dict[str, jax.Array]:
    """What the fields that these paths touch would become."""
    fields: dict[str, Any] = {}
    for path in in_writing_order(values):
        present = fields.get(path.field, read(setup, path.whole))
        fields[path.field] = _combined(setup, path, present, values[path])
    return fields


def _combined(setup: Setup, path: ParameterPath, present: jax.Array, given: Any) -> jax.Array:
    """The whole field, after setting one path."""
    scenario, name = setup.scenario, path.field.rpartition(".")[2]
    full, people = shape_in_full(setup, path), people_of(scenario)
    if hasattr(given, "items") and path.field.startswith("bias.") and path.group is None:
        bias = check_bias(Bias(**{name: dict(given)}), scenario.groups)
        given = in_group_order(getattr(bias, name), scenario.groups)
    elif hasattr(given, "items") and path == ParameterPath(RELATION_WEIGHTS, None):
        given = scenario.replace(relation_weights=given).relation_weights
    elif hasattr(given, "items") and full == (people.count,) and path.field not in PER_TIE:
        given = people.in_order(str(path), given)
    value = numbers(str(path), unlabelled(str(path), given), domain_of(setup, path))
    if value.shape not in ((), full):
        wanted = f"one number, or an array of shape {full}" if full else "one number"
        raise InputError(f"{path} has shape {value.shape}. Give {wanted}.")
    if path.group is None:
        keeps_shape = path.field == "seeds" or (full != (people.count,) and path.is_own)
        return jnp.broadcast_to(value, full) if keeps_shape else value
    if path.is_multiplier:
        multiplier = jnp.where(scenario.members(path.group), value, 1)
        return present * jnp.broadcast_to(multiplier, present.shape or multiplier.shape)
    names = names_in(scenario, path.field)
    return jnp.broadcast_to(present, (len(names),)).at[names.index(path.group)].set(value)


def write_fields(setup: Setup, fields: Mapping[str, jax.Array]) -> Setup:
    """Replace whole fields, named by their paths."""
    changes: dict[str, dict[str, Any]] = {"": {}, "bias": {}, "policy": {}, "rule": {}}
    for field, value in fields.items():
        owner, _, name = field.partition(".") if "." in field else ("", "", field)
        if owner == "dynamics":
            changes["rule"][field] = value
        else:
            changes[owner][name] = value
    if changes["bias"]:
        changes[""]["bias"] = Bias(**vars(setup.scenario.bias) | changes["bias"])
    policy, rule = (_replaced(getattr(setup, role), changes[role]) for role in ("policy", "rule"))
    return Setup(setup.scenario.replace(**changes[""]), policy, rule)


def _replaced(part: Any, changes: dict[str, Any]) -> Any:
    if not changes:
        return part
    if dataclasses.is_dataclass(part) and "." not in "".join(changes):
        changed = dataclasses.replace(cast(Any, part), **changes)  # which checks the values
        if isinstance(part, NoisyDecider):  # the constructor does not take its origin
            assign(changed, fit_id=part.fit_id, relaxed_law=part.relaxed_law)
        return changed
    return jax.tree.map_with_path(lambda place, leaf: changes.get(_name("", place)[1:], leaf), part)


def check_corners(setup: Setup, axes: Mapping[ParameterPath, np.ndarray]) -> None:
    """Multipliers can take a valid value out of range, which no traced run would notice."""
    for for_values, for_multipliers in itertools.product((np.min, np.max), repeat=2):
        corner = {
            path: (for_multipliers if path.is_multiplier else for_values)(axis, axis=0)
            for path, axis in axes.items()
        }
        try:
            write(setup, corner)
        except InputError as error:
            raise InputError(f"With these multipliers, {error}") from None


def checked_ranges(setup: Setup, given: Mapping[str, Any]) -> dict[ParameterPath, np.ndarray]:
    """A valid (low, high) for each of some paths."""
    ranges = {}
    for text, ends in given.items():
        path = parse(setup, text)
        ranges[path] = np.array(span(f"The range of {path}", ends, domain_of(setup, path)))
    check_corners(setup, ranges)
    return ranges


def element_names(scenario: Scenario, path: str, shape: tuple[int, ...]) -> list[Any]:
    """The person, tie, group or index that each number of a value at this path belongs to."""
    labels = names_of(scenario)
    if not shape:
        return [""]
    if ParameterPath(path, None).is_by_name:
        return list(names_in(scenario, path))
    if path in PER_TIE:
        ties = zip(scenario.speakers.tolist(), scenario.listeners.tolist(), strict=True)
        return [(labels[speaker], labels[listener]) for speaker, listener in ties]
    if shape == (scenario.people,):
        return list(labels)
    may_be_by_step = path == "policy.inputs" or path.startswith(("dynamics.", "rule."))
    if may_be_by_step and shape[1:] == (scenario.people,):
        return [AtStep(step, labels[person]) for step, person in np.ndindex(shape)]
    return list(np.ndindex(shape))
