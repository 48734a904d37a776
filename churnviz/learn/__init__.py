"""Models, their training and evaluation, scoring and explanations."""
