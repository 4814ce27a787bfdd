"""Which workers and gangs give way to a waiting gang, the preemptor.

policy.py says what it may take, in the order of candidates.py; totals.py has the sums that rule most
preemptors out at once. targets.py chooses among the candidates, and the other workers that workers.py
offers, by trying them in simulate.py. commit.py evicts or shrinks the targets. moves.py takes nothing away.
"""
