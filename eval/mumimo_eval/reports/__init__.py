"""Results as tables, figures and TensorBoard runs."""
