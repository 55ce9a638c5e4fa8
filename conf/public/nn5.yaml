# Daily cash withdrawals of the NN5 competition.
input:
  path: data/nn5.parquet
  keys: [unique_id]
  time: ds
  target: y
horizon: 56
output:
  path: out/nn5
