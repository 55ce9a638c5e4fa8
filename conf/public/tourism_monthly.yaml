# A competition set whose series end on different dates.
input:
  path: data/tourism_monthly.parquet
  keys: [unique_id]
  time: ds
  target: y
origin: per_series
horizon: 24
output:
  path: out/tourism_monthly
