# Chronos-T5 on a Ray cluster, with an actor on each GPU.
input:
  path: s3://lake/sales
  keys: [store, item]
  time: date
  target: units
  gaps: zero
horizon: 28
model:
  name: amazon/chronos-t5-small
  samples: 20
engine:
  kind: ray
  actors: 8
  gpus_per_actor: 1       # waits for autoscaling; never falls back to CPUs
output:
  path: s3://lake/demand
