"""Views, plots and widgets for the results of experiments: profiles, comparisons, Split-K and reviews."""
