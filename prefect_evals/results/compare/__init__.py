"""From published rows to differences and their intervals.

Two candidates are compared in these steps, which `comparison.py` and `ranking.py` put together:

1. `sides.py` names a candidate of a version, and `reader.py` reads its samples.
2. `pairing.py` matches the two sides' samples, and `scorer_changes.py` tells whether they were scored alike.
3. `metric_values.py` sums a metric into `cluster_scores.py`, and `differences.py` subtracts one side from the other.
4. `statistics.py` gives the intervals and p-values. `suite.py` and `overall.py` pool several benchmarks.
"""
