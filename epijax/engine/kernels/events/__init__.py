"""Exact cascades without a policy, for their counts of adopters.

Each person has a *slack*: the weight of adopters that they can hear without adopting. Whoever hears
more adopts at the next step. There are three ways to run scenarios:

    lazy     one at a time. Only new adopters speak, and only their listeners draw a threshold
    eager    the same, but everyone draws a threshold first, in vector instructions
    shared   32 side by side. Everyone who still waits listens, in all of them at once

Weights are whole numbers, so all three give the same result. Read the modules in this order:

    thresholds   what the scenarios have in common, and how each one's thresholds become slack
    single       the lazy and the eager way
    shared       the shared way
    counting     a pilot, which picks the way that is fastest for cascades of this size and pace

Every model comes in the form of `engine.monotone`.
"""
