"""Inner loops in Numba, which is slow to import: import these only where they are used.

There are three kernels, each with a back end in `engine.backends` that says what it can run:

    events        many exact cascades without a policy, for their counts of adopters
    closed_loop   32 runs side by side, under a policy or noise
    gradient      the unbiased gradient of a mean over runs, by counterfactuals

They share `compile`, `noise` and `vectors`. `ties` and `lane_layout` describe their inputs, and
need no Numba.
"""
