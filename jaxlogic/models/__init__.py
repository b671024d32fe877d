"""The scikit-learn models, their explanations, and saving and loading."""
