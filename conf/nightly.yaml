# A nightly catalog run. Every setting is described in docs/job.md.
input:
  path: s3://lake/sales
  keys: [store, item]
  time: date
  target: units
  gaps: zero              # a missing row means zero sales
horizon: 28
quantiles: [0.1, 0.5, 0.9, 0.95, 0.99]
model:
  name: amazon/chronos-2
output:
  path: s3://lake/demand
