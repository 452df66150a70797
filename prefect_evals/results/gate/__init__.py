"""Whether a version's candidates may ship.

1. Before anything is generated, `rules.py` turns the spec into checks, with `bounds.py` for scores and
   `drift_checks.py` for drift. `warnings.py` says which could never pass.
2. `findings.py` and `drift_findings.py` measure each check on `version_scores.py`. `inconclusive.py` looks for
   problems, and `claims.py` gives the p-values.
3. `verdict.py` reaches the verdict, and `advice.py` says what would settle an open check.
"""
