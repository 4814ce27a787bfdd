"""The one cluster in memory, for the simulator, the benchmarks and the tests of the planner."""
