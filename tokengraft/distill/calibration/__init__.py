"""`--calibrate`: fitting a causal model's new rows alone. In a few minutes it gains more than distilling those rows."""
