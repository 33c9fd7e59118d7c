"""`python -m resmatch_jax` is the `resmatch` command."""

from resmatch_jax.cli import main

main()
