"""Views, plots and widgets for the results of experiments: profiles, comparisons, Split-K and reviews."""

# Importing a module of views registers them.
from ortwgpu.display.experiments import profile_plots, profile_view  # noqa: F401
