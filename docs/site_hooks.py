"""What the site adds to Sphinx: equations without a script, and the arguments that recur."""

import inspect
import re

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.util import logging

# They mean the same everywhere, so a docstring explains one only where it differs.
SHARED = {
    "scenario": "The people, as a `Scenario`.",
    "run": "A result of `simulate`, for these people.",
    "policy": "The policy that pays; by default none.",
    "rule": "The rule by which people adopt; by default `Exact`.",
    "steps": "The number of steps after step 0.",
    "random_seed": "An integer or a JAX key. The same one gives the same result.",
    "progress": "Whether to show a bar during long work.",
    "group": 'The name of a group, or "rest".',
    "metric": 'A name such as "cost" or "voice[women]", or a function of (scenario, run).',
    "metrics": "One or several metrics, by name or as functions of (scenario, run).",
    "ax": "The matplotlib axes to draw on; by default new ones.",
    "overwrite": "Whether to replace a file that exists.",
    "budget": "The most to spend, in money: input times `price`.",
    "objective": '"maximin", "utilitarian", "isoelastic" or an aversion, as for `plan`.',
    "price": "Money per unit of input: one number, or one per person.",
    "person_cap": "The most that one person may get in all.",
    "step_cap": "The most that may be spent in one step.",
    "effort": "Scales the work of the search.",
    "method": "The way to search, as for `plan`.",
    "robust": "True, an `Uncertainty`, a random rule or a fit, to decide for its draws.",
    "target": "The final adoption that every group must reach, or a mapping from groups to theirs.",
    "temperature": "The scale of the threshold noise: one number, or one per person.",
    "spontaneous": "The chance per step of adopting unprompted.",
    "shift": "What is added to each threshold.",
    "seeds": "The first adopters: labels, or a mask.",
    "resistivity": "Each person's threshold, in [0, 1].",
    "reliability": "How much each person deserves to be believed, in [0, 1].",
    "responsiveness": "The change in resistivity per unit of input, in [-1, 0).",
    "groups": "A mapping from names to members.",
    "unknown": "The people whose group is not known.",
    "bias": "The prejudice, as a `Bias`.",
    "labels": "The people's names; by default their indices.",
    "weight": "The ties' strengths.",
    "credibility": "Credibility per tie, in place of `bias`.",
    "features": "A table with the columns on which the audit was fitted.",
    "decision": "The decision about each row, as 0 or 1.",
    "state": "What the last step returned, or `init`.",
    "view": "What is seen at this step.",
    "resamples": "The number of refits behind the interval.",
}


def complete(_app, what, name, thing, _options, lines):
    """Set indented equations as they are typed, and see that every argument is explained."""
    text = "\n".join(lines)
    for index in reversed(range(1, len(lines))):
        is_indented = (
            lines[index].startswith("    ")
            and index > 1
            and not lines[index - 1]
        )
        if is_indented and not lines[index - 2].startswith((" ", ":")):
            lines[index:index] = ["::", ""]
    if what not in ("function", "method", "class") or ":ivar" in text:
        return
    try:
        arguments = inspect.signature(thing).parameters
    except ValueError:
        return
    missing = [one for one in arguments if f":param {one}:" not in text]
    added = [f":param {one}: {SHARED[one]}" for one in missing if one in SHARED]
    for one in set(missing) - {*SHARED, "self", "_", "__", "args", "kwargs"}:
        if f"`{one}`" not in text:
            logging.getLogger(__name__).warning(
                f"The docstring of {name} lacks {one}."
            )
    at = next(
        (at for at, line in enumerate(lines) if re.match(r":param|>>>", line)),
        len(lines),
    )
    is_listed = lines[at:] and lines[at].startswith(":")
    lines[at:at] = added if is_listed or not added else ["", *added, ""]


def _typeset(translator, node):
    block = isinstance(node, nodes.math_block)
    markup = tex2mathml(node.astext(), as_block=block)
    translator.body.append(
        f'<div class="math">{markup}</div>' if block else markup
    )
    raise nodes.SkipNode


def setup(app):
    app.connect("autodoc-process-docstring", complete, priority=600)
    app.add_html_math_renderer("mathml", (_typeset, None), (_typeset, None))
