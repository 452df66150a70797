"""From a finished plan to a scored version, its verdict and its report."""
