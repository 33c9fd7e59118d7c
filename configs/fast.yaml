# resmatch train --input DIR --target DIR --out RUN
# The default: every setting is as in docs/configuration.md. Its scores after 5 minutes are in docs/benchmarks.md.
network:
  name: fast
