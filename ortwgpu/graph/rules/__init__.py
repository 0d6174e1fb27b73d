"""The rules of the simplifying sweep. A rule is called with one typed node, and returns its `Outcome`."""
