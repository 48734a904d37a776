"""SHAP values and the reasons derived from them."""
