"""The adapter for Hugging Face text classifiers."""
