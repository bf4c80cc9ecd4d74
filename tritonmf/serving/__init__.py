"""What a fitted model answers: predictions, lists, fold-in, explanations and metrics."""
