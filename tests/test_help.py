"""`help()` explains every argument of the public API, and every field of what it returns."""

import dataclasses
import inspect
import pkgutil
import re

import epijax as ej

MODULES = ej, ej.audits, ej.datasets, ej.dynamics, ej.metrics, ej.theory
# The reference writes "()" after a class that users receive or imitate, and never build.
CLASS_IN_REFERENCE = re.compile(
    r"autoclass:: (?P<name>[\w.]+)(?P<is_received>\(\))?(?:\n +:members: (?P<members>.*))?"
)


def entries(thing, heading):
    """The names that have an entry in one section of a docstring, in order."""
    docstring = inspect.cleandoc(thing.__doc__ or "")
    section = re.search(rf"^{heading}:\n((?: {{4}}.*\n?)*)", docstring, re.MULTILINE)
    return re.findall(r"^ {4}\*{0,2}(\w+): \S", section[1], re.MULTILINE) if section else []


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


def public_fields(record):
    if dataclasses.is_dataclass(record):
        names = [field.name for field in dataclasses.fields(record)]
    else:
        names = getattr(record, "_fields", [])
    return [name for name in names if not name.startswith("_")]


def faults(documented, expected):
    missing = [f"lacks {name}" for name in expected if name not in documented]
    unknown = [f"has no {name}" for name in documented if name not in expected]
    if missing or unknown:
        return missing + unknown
    return [] if documented == expected else [f"needs the order {', '.join(expected)}"]


def argument_faults(function):
    return faults(entries(function, "Args"), parameters(function))


def field_faults(record):
    """A property may be listed among the fields."""
    fields = public_fields(record)
    documented = [
        name
        for name in entries(record, "Attributes")
        if name in fields or not isinstance(getattr(record, name, None), property)
    ]
    return faults(documented, fields)


def public_faults(root):
    """Each public name, with the faults of its docstring. Methods count if the site shows them."""
    reference = "".join(page.read_text("utf-8") for page in root.glob("docs/reference/*.rst"))
    received = {ej.Result, ej.Dynamics}
    for match in CLASS_IN_REFERENCE.finditer(reference):
        owner = pkgutil.resolve_name(match["name"])
        if match["is_received"]:
            received.add(owner)
        for member in re.findall(r"\w+", match["members"] or ""):
            if inspect.isroutine(method := getattr(owner, member, None)):
                yield f"{match['name']}.{member}", argument_faults(method)
    for module in MODULES:
        for name in module.__all__:
            thing = getattr(module, name)
            is_exception = inspect.isclass(thing) and issubclass(thing, Exception)
            if callable(thing) and not is_exception and thing is not ej.Result:
                check = field_faults if thing in received else argument_faults
                yield f"{module.__name__}.{name}", check(thing)


def test_every_public_argument_and_field_has_its_own_entry(root):
    checked = dict(public_faults(root))
    assert {"epijax.plan", "epijax.Plan", "epijax.Scenario.from_edges"} <= set(checked)
    assert not [f"{name} {fault}" for name, listed in checked.items() for fault in listed]


def test_a_faulty_docstring_would_be_noticed():
    def faults_with(*lines):
        def function(first, *, second): ...

        function.__doc__ = "\n    ".join(["A summary.\n\nArgs:", *lines])
        return argument_faults(function)

    assert faults_with("first: One.", "    more: of the same entry.", "second: Two.") == []
    assert faults_with("first: One, and so is `second`.") == ["lacks second"]
    assert faults_with("first: One.", "second: Two.", "third: Three.") == ["has no third"]
    assert faults_with("second: Two.", "first: One.") == ["needs the order first, second"]

    @dataclasses.dataclass
    class Record:
        """A summary.

        Attributes:
            shown: One.
        """

        shown: int
        forgotten: int
        _private: int

    assert field_faults(Record) == ["lacks forgotten"]
