"""The scikit-learn classes, which validate and delegate, and the model file."""
