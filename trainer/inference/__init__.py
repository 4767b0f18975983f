"""`load_model`, the inference loop, the feature cache and the decision rules."""
