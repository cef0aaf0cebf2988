"""Estimators that follow the contracts of scikit-learn and imbalanced-learn, one method a file."""
