"""Which of the user's columns a trained model depends on, and how."""
