# Exchange rates on business days.
input:
  path: data/exchange_rate.parquet
  keys: [unique_id]
  time: ds
  target: y
horizon: 30
output:
  path: out/exchange_rate
