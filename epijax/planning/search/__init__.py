"""The search behind `plan` and `MPC`: simulated annealing on an incremental copy of the model.

A *plan* gives each person one offer. The search tries millions of small edits of a plan, and
follows each through several *draws* of the thresholds. It only proposes: whoever calls it judges
its plans on the real model. To learn how it works, read the modules in this order:

    inputs      the plain arrays that describe a search
    adoption    the three kinds of offer, and one person's decision at one step
    cascade     who adopts when in each draw, kept up to date through edits that can be undone
    score       how good that outcome is
    moves       the random edits
    annealing   the Metropolis loop, with its multiplier on money
    cooling     the schedule of temperatures and spending limits
    chains      several walks through that schedule, on threads

`state` holds the arrays for Python's side, `payments` sets the schedule for `plan`, `greedy` builds
its starts, and `sampling` gives the kernels random numbers. `rollouts` runs rising offers with
every limit enforced, for `MPC`, whose schedules are in `planning.replanning`.

All but `inputs` and `cooling` import Numba, which takes a while.
"""
