"""From a problem to a certificate, and why nothing passed. Every estimator shares it."""
