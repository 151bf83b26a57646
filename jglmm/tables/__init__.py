"""The table layer: formulas, data frames, names, warnings, summaries and plots."""
