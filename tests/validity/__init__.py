"""Problems whose true risk is known, and the checks of each level. The benchmarks reuse them."""
