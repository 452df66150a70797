"""From published rows to differences, their intervals, and the gate's verdict.

Two candidates are compared in these steps, which `comparison.py` and `ranking.py` put together:

1. `sides.py` names a candidate of a version, and `reader.py` reads its samples.
2. `pairing.py` matches the two sides' samples, and `scorer_changes.py` tells whether they were scored alike.
3. `metric_values.py` sums a metric into `cluster_scores.py`, and `differences.py` subtracts one side from the other.
4. `statistics.py` gives the intervals and p-values. `suite.py` and `overall.py` pool several benchmarks.

The gate builds on them:

1. Before anything is generated, `gate_checks.py` turns the spec into `checks.py`, with `bounds.py` for scores and
   `drift_checks.py` for drift. `gate_warnings.py` says which could never pass.
2. `findings.py` and `drift_findings.py` measure each check on `version_scores.py`. `inconclusive.py` looks for
   problems, and `claims.py` gives the p-values.
3. `gate.py` reaches the verdict, and `advice.py` says what would settle an open check.
"""
