"""Which workers and gangs give way to a waiting gang, the preemptor.

policy.py says what it may take, in the order of candidates.py; totals.py has the sums that rule most
preemptors out at once. simulate.py finds the targets, and commit.py evicts or shrinks them.
"""
