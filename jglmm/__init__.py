"""Mixed-model selection and estimation with nonignorable missing responses, in JAX."""
