"""The counterfactual gradient kernel: smoothed perturbation analysis of threshold cascades.

**The problem.** Each person draws an offset once, and adopts at the step after they first hear an
adopter and their *lead*, share - threshold, reaches that offset. An objective f of one run moves in
jumps, so its derivative is 0. Its mean over the draws is smooth, and we want that mean's gradient.

**The idea.** A slightly higher lead matters only if the offset lies just above it. That needs a
*record*: a step at which the person's lead is higher than at any earlier one. So

    d E[f] / d lead = (how densely offsets lie at that lead) * (what adopting there would change)

The first factor is known from the distribution. If we use only the runs in which the record
*failed*, so that the person held out, it is the hazard. The second factor is the *gain*: f if they
adopt after this record, less f if they wait for their next. We measure it by a *counterfactual*:
the same run, with the same draws, but for that one decision and all that follows from it.

**An example.** A is a seed, B hears A, C hears A and B equally, and D hears C. C has the threshold
0.6 under logistic noise of scale 0.1, and has drawn the offset 0.1. B and D need a share of 0.5.

    step                      0       1       2       3
    C's lead               -0.1     0.4
    adopts in the base run    A       B       C       D
    in the counterfactual     A     B, C      D

C's record at step 0 failed. Had it succeeded, C and D would each have waited one step less, so if
f is the total waiting time, the gain is -2. The hazard is sigmoid(-0.1 / 0.1) / 0.1 = 2.69. This
run thus estimates the derivative in C's lead at step 0 as -5.38. It adds that to the gradient of
the share of the tie from A to C, and takes it off the gradient of C's threshold.

That is the estimator for large networks. On one of up to 2,000 people, such as this, the kernel
counts each record whether or not it failed (see `holding_out`), and so weighs it by the density.
Here that is 2.69 * (1 - sigmoid(-1)) = 1.97, and the term is -3.93. Both have the same mean.
These figures are before the sampling in `terms`, which drops some terms and scales up the rest.

**Other mechanisms** come in the form of `engine.monotone`. A count or a cascade has other weights
or another distribution, and nothing else changes. A hazard draws a new offset at each step. Then
every step at which someone decides counts as a record, and its gain is over the base run itself.

**At the end of a range,** such as a payment of 0, a lead stays level where it would otherwise rise.
`backends.counterfactual` then lifts it by a trace, so that it counts as a record. That gives the
derivative inwards.

**The modules,** in the order in which to read them:

    model         what the kernel is given
    base_run      one exact run, which keeps how close everyone came to adopting at each step
    terms         which counterfactuals to follow, and the weight of each
    follow        one counterfactual, as a list of its differences from the base run
    holding_out   on small networks: the record that succeeded, and those that would have followed
    groups        the highest and the lowest group, from which each run's gaps follow
    objective     f, and a counterfactual's gain in it
    workspace     the arrays of one thread
    backward      reverse mode: the gradient of one objective in all inputs
    forward       forward mode: how all chances of adoption move with one change in the inputs
    seed_gains    for choosing seeds: what each of some people would add

`backends.counterfactual` makes JAX operations of them, and docs/estimators.md has the equations.
"""
